"""The 19 tasks of the Visual Task Adaptation Benchmark, by group."""

_TASKS = {
    "natural": ("caltech101", "cifar100", "dtd", "flowers102", "pets", "sun397", "svhn"),
    "specialized": ("eurosat", "resisc45", "patch_camelyon", "retinopathy"),
    "structured": (
        "clevr_count",
        "clevr_distance",
        "dsprites_location",
        "dsprites_orientation",
        "smallnorb_azimuth",
        "smallnorb_elevation",
        "dmlab",
        "kitti",
    ),
}

VTAB_GROUPS: dict[str, str] = {
    f"vtab_{task}": group for group, tasks in _TASKS.items() for task in tasks
}
