"""From a folder in any format to checked samples."""
