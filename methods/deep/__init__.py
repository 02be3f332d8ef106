"""Methods that are trained by gradient steps, with one file or folder for each paper."""
