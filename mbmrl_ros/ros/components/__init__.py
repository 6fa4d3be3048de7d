"""Publishers, subscribers and services that the nodes are composed of."""
