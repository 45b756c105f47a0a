"""The Parquet files of a data set on Hugging Face's hub."""

from pathlib import Path

from filmfed.errors import InputError


def snapshot(name: str, folder: Path | None, download: bool) -> Path:
    """Returns the folder that holds a set's files.

    Args:
      name: OWNER/SET, or OWNER/SET/FOLDER for one part of a repository.
      folder: Where to put them. Default: the hub's own cache.
      download: Whether the network may be used. The hub's client resumes and checks downloads.
    """
    import huggingface_hub

    owner, repository, *inner = f"{name.strip('/')}/".split("/")
    part = "/".join(inner)  # Empty, or with a slash at its end.
    try:
        root = huggingface_hub.snapshot_download(
            f"{owner}/{repository}",
            repo_type="dataset",
            allow_patterns=f"{part}*.parquet",
            local_dir=folder,
            local_files_only=not download,
        )
    except Exception as error:  # The client has many errors, and passes on those of its transport.
        if isinstance(error, OSError) and error.filename:  # Trouble with the disk.
            raise
        if not download:
            raise InputError(
                f"Hugging Face's cache does not hold {name}. Add --download to fetch it, or point "
                "--data_path at a copy."
            ) from None
        raise InputError(
            f"Cannot download {name} from Hugging Face: {' '.join(str(error).split())} "
            "Or fetch its Parquet files elsewhere, and point --data_path at them."
        ) from None
    if not any((path := Path(root, part)).rglob("*.parquet")):
        raise InputError(f"{name} has no Parquet files. Download it, and give --data_path.")
    return path
