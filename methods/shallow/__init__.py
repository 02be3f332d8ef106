"""Classic baselines: a linear map of the features, and then a classifier."""
