import numpy as np
import pytest

from nnframe.export import save_onnx


class Exported:
    """An ONNX file that has passed the checker, opened by onnxruntime."""

    def __init__(self, path):
        pytest.importorskip("onnx").checker.check_model(path, full_check=True)
        runtime = pytest.importorskip("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = runtime.InferenceSession(path, options)
        self.types = {each.name: each.type for each in self.session.get_inputs()}

    def run(self, feed):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feed), strict=True))

    def assert_matches(self, predictor, rows, feed=None):
        """Values may differ by 1e-5 of their size or, near zero, of the targets' spread."""
        got, expected = self.run(feed or {"x": rows}), predictor.predict(rows)
        if "values" in got:
            spread = max(predictor.target.scale)
            np.testing.assert_allclose(got["values"], expected, 1e-5, 1e-5 * spread, strict=True)
            return
        probabilities = predictor.predict_proba(rows)
        assert got["probabilities"].shape == probabilities.shape
        np.testing.assert_allclose(got["probabilities"], probabilities, 0, 1e-5)
        assert got["label"].tolist() == expected.tolist()


@pytest.fixture
def opened():
    pytest.importorskip("onnx")
    return Exported


@pytest.fixture
def exported(opened, tmp_path):
    def export(predictor):
        save_onnx(predictor, tmp_path / "model.onnx")
        return opened(tmp_path / "model.onnx")

    return export
