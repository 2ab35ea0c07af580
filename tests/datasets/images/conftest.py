import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder_without_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nnframe.reports.plots.available", lambda: False)
