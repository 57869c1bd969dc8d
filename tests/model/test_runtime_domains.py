from tests.support import fit, labels, make_model, normal


def test_a_result_imports_the_runtimes_domain_even_if_the_upload_did_not():
    text = "m (float[n, 4] x) => (float[n, 3] y) { h = MatMul(x, w) y = com.microsoft.Gelu(h) }"
    model = make_model(text, {"w": (4, 3)})
    assert [entry.domain for entry in model.opset_import] == [""]
    result = fit(model, {"x": normal(6, 4), "y": labels(6, 3)}).model
    assert {entry.domain for entry in result.opset_import} == {"", "com.microsoft"}
