"""Wire formats and conventions of real robots' interfaces."""
