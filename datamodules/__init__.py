"""The settings as LightningDataModules, with their datasets, features, loaders and scoring."""

import lazy_loader

# The names are those of the stub beside this file. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
