# No fault.
{}
