from tests.soak import model


def test_the_verbs_agree_with_a_model(tmp_path):
    counts, faults = model.run(tmp_path, examples=10, seed=1)
    assert not faults, faults[0]
    assert counts["steps"] > 100
