"""The recipe that trains and predicts with Lightning."""

import pytest
import torch

# Lightning advises on workers, and uses what torch has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def test_the_predictions_are_the_row_sums_under_the_right_names(recipe):
    torch.manual_seed(0)
    data = recipe.make_data()
    predictions = recipe.fit_and_predict(data)
    assert predictions["name"] == [f"sample-{row}" for row in range(64)]
    assert predictions["prediction"].dtype == torch.bfloat16
    sums = data["features"].sum(-1)
    torch.testing.assert_close(predictions["prediction"].float(), sums, atol=0.05, rtol=0)


def test_the_program_reports_every_row(recipe, capsys, monkeypatch):
    monkeypatch.setattr(recipe.lightning, "seed_everything", torch.manual_seed)  # Sets variables.
    recipe.main()
    assert "64 predictions. Largest error: 0.0" in capsys.readouterr().out
