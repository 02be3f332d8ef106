"""Methods that fit whole feature matrices, with one file or folder for each paper."""
