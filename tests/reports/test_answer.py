import re

from tests.reports.folders import Report, guarantee, uploads, write_run


def test_the_page_opens_with_the_private_setting_that_is_best_on_validation(root):
    write_run(root / "lucky", epsilon=2, model_type="resnet50", validation=0.3, test=0.9)
    write_run(
        root / "best", epsilon=2, adaptation="film", validation=0.4, test=0.612, **uploads(31_500)
    )
    write_run(root / "open", adaptation="film", validation=0.8, test=0.7)
    report = Report(root, drawn=False)
    answer = report.answer()
    assert report.page.index('id="answer"') < report.page.index("<table")
    for words in (
        "#1 ResNet-18, FiLM",
        "Test accuracy 61.2%",
        "for each user, with ε = 2 at δ = 0.001",
        "Uploaded in all 1.26 MB",
        "Training time 3 min",
        "4 rounds, and a client uploads 31.5 kB",
        "Of 2 settings at ε = 2, it has the best validation score",
        "without privacy, #2, scores 70.0%",
        "figures/accuracy_against_epsilon.svg",
    ):
        assert words in answer


def test_without_validation_scores_nothing_is_ranked_and_the_curve_leads(root):
    write_run(root / "a", epsilon=1, adaptation="film", test=0.2)
    write_run(root / "b", epsilon=1, test=0.9)
    write_run(root / "alone", epsilon=8, test=0.7)
    report = Report(root, drawn=False)
    assert report.answer().startswith("Accuracy against ε")
    assert re.findall(r"Test accuracy (\S+) Privacy", report.answer()) == ["70.0%"]
    assert "none is ranked" in report.text() and "best" not in report.text().lower()


def test_only_the_terms_and_marks_that_occur_are_explained(root):
    rare = ("Hypothetical ε belongs", "True ε is", "FiLM trains", "± is", "Bars are", "dotted")
    write_run(root / "a")
    text = Report(root, drawn=False).text()
    assert "Head trains" in text and not [words for words in rare if words in text]
    for seed in (0, 1):
        privacy = guarantee(25.2, 8.0)
        write_run(root / str(seed), seed=seed, adaptation="film", epsilon=8, privacy=privacy)
    text = Report(root, drawn=False).text()
    assert all(words in text for words in rare) and "LoRA" not in text and "variant" not in text


def test_each_epsilon_has_its_own_answer(root):
    for epsilon in (1, 8, 4):
        write_run(root / str(epsilon), epsilon=epsilon, test=epsilon / 10, validation=1 / epsilon)
    answer = Report(root, drawn=False).answer()
    assert re.findall(r"Test accuracy (\S+) Privacy", answer) == ["80.0%", "40.0%", "10.0%"]
    assert "best validation score" not in answer


def test_the_answer_gives_the_true_epsilon_and_what_voids_it(root):
    write_run(root / "a", epsilon=8, privacy=guarantee(25.20001, 8.0, noise_seeded=True))
    write_run(root / "b", dataset_name="other")
    answer = Report(root, drawn=False).answer()
    assert "ε = 25.21" in answer and "ε = 8" not in answer
    assert "Void against whoever knows --noise_seed" in answer
    assert "This run is NOT private" in answer
