"""Data in: datasets, class splits, caches, sampling and one LightningDataModule per setting."""
