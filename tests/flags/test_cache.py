from filmfed.flags import launcher


def test_clearing_removes_private_data_and_keeps_downloads(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FILMFED_CACHE", str(cache := tmp_path / "cache"))
    line = "train --dataset_name=digits --random_weights --width=4 --image_size=8 --feature_block=1"
    flags = ["--method=prototypes", "--adaptation=head", "--examples_per_class=5", "--epsilon=8"]
    assert launcher.run([*line.split(), *flags, f"--output_dir={tmp_path / 'run'}"]) == 0
    (cache / "tff").mkdir()
    for name in ("emnist_all.sqlite", f"{'a' * 32}.sqlite"):
        (cache / "tff" / name).touch()
    capsys.readouterr()

    assert launcher.run(["cache"]) == 0
    shown = capsys.readouterr().out
    assert "Features of images" in shown and "hashes of examples" in shown
    assert list(cache.glob("features/*"))

    assert launcher.run(["cache", "--clear"]) == launcher.run(["cache"]) == 0
    assert capsys.readouterr().out.endswith("holds no private data.\n")
    assert [path.name for path in cache.rglob("*") if path.is_file()] == ["emnist_all.sqlite"]
