"""The live view in a browser, on viser: its server, scene, status and controls."""
