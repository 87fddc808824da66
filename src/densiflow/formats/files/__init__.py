"""CSV, TSV, JSON Lines and Parquet files to readings in time order."""

from densiflow.formats.files.opening import DEFAULT_GROUP
from densiflow.formats.files.recording import Recording, read_files

__all__ = ["DEFAULT_GROUP", "Recording", "read_files"]
