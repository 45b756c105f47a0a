from tests.reports.folders import Report, scores_in_detail, write_run


def write(folder, by_class, by_size, **flags):
    write_run(folder, result={"test": scores_in_detail(by_class, by_size)}, **flags)


def test_drops_are_measured_from_the_most_alike_run_without_privacy(root):
    flags = {"client_learning_rate": 0.1, "total_rounds": 5}
    write(root / "private", (0.8, 0.3), (0.2, 0.7), epsilon=1, l2_norm_clip=3, **flags)
    write(root / "alike", (0.9, 0.7), (0.7, 0.8), validation=0.1, **flags | {"total_rounds": 9})
    write(root / "better", (1, 1), (1, 1), validation=0.9, client_learning_rate=1, total_rounds=9)
    write(root / "film", (0.1, 0.1), (0.1, 0.1), adaptation="film", **flags)
    write(root / "elsewhere", (0.2, 0.2), (0.2, 0.2), dataset_name="other", **flags)
    report = Report(root)

    (row,) = report.tables["privacy_cost"]
    assert row["drop_overall"] == "0.25"
    assert (row["class_hit_hardest"], row["drop_of_that_class"]) == ("b", "0.4")
    assert (row["users_hit_hardest"], row["drop_of_those_users"]) == ("with 1 example", "0.5")
    assert row["other_differences"].endswith("differs in --total_rounds.")
    assert report.column("privacy_cost_by_class", "drop") == ["0.4", "0.1"]
    assert report.column("privacy_cost_by_examples", "drop") == ["0.5", "0.1"]
    assert {"privacy_cost_by_class", "privacy_cost_by_examples"} <= set(report.figures)
    for table in ("privacy_cost", "users", "personalized", "calibration", "classes", "confusions"):
        assert "not the test data" in report.shown(table)


def test_scores_by_user_and_class_are_those_stored(root):
    write(root / "a", (0.8, 0.4), (0.2, 0.7))
    report = Report(root, drawn=False)
    (users,), (tuned,) = report.tables["users"], report.tables["personalized"]
    assert (users["users"], users["median"], users["tenth_percentile"]) == ("40", "0.62", "0.3")
    assert (tuned["mean_before"], tuned["mean_after"]) == ("0.6", "0.95")
    assert report.column("calibration", "calibration_error") == ["0.043"]
    assert [list(row.values())[1:] for row in report.tables["confusions"]] == [
        ["b", "a", "0.6"],
        ["a", "b", "0.2"],
    ]


def test_older_runs_and_classes_without_examples_are_left_out(root):
    write_run(root / "old", epsilon=1)
    for name, epsilon, scores in (("private", 2, [None, 0.5]), ("open", "inf", [0.9, 0.75])):
        test = {"accuracy": 0.5, "per_class_accuracy": scores}
        write_run(root / name, "fl-train", epsilon=epsilon, result={"test": test})
    report = Report(root, drawn=False)
    assert report.column("privacy_cost", "epsilon") == ["2"]
    assert report.column("privacy_cost_by_class", "class") == ["b"]
    assert not {"users", "privacy_cost_by_examples"} & set(report.tables)


def test_multi_label_runs_are_compared_by_average_precision(root):
    for epsilon, scores in ((2, [0.1, 0.5]), ("inf", [0.9, 0.75])):
        test = {"macro_ap": sum(scores) / 2, "per_class_ap": scores}
        write_run(root / str(epsilon), epsilon=epsilon, result={"test": test})
    assert Report(root, drawn=False).column("privacy_cost_by_class", "drop") == ["0.8", "0.25"]
