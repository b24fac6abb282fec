"""Pretrained weights, against a model hub on the loopback interface."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
from safetensors.torch import save

from builders import run

LOAD_BACKBONE = """
from neurofed.models.registry import build_backbone
print("sum", build_backbone("test_resnet", (64, 64), None).layer1[0].conv1.weight.sum().item())
"""


@pytest.fixture
def hub():
    tensors = timm.create_model("test_resnet").state_dict()
    content = save(tensors)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requested_paths.append(self.path)
            self.send_response(200 if self.path.endswith("/model.safetensors") else 404)
            self.send_header("X-Repo-Commit", "1" * 40)
            self.send_header("ETag", "weights")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requested_paths = []
        server.expected_output = f"sum {tensors['layer1.0.conv1.weight'].sum().item()}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_weights_download_under_a_huge_timeout_and_then_load_with_no_request(hub, tmp_path):
    environment = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
        "no_proxy": "127.0.0.1",
    }
    assert hub.expected_output in run("python", "-c", LOAD_BACKBONE, env=environment)
    assert hub.requested_paths
    hub.requested_paths.clear()
    assert hub.expected_output in run("python", "-c", LOAD_BACKBONE, env=environment)
    assert hub.requested_paths == []
