from .commands.adapt import adapt as adapt
from .commands.bench import bench as bench
from .commands.compare import compare as compare
from .commands.predict import predict as predict
from .errors import InputError as InputError
from .errors import RunsFailed as RunsFailed
