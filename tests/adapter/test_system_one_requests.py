"""What other System One clients send: pictures, null levels, and llama.cpp's own tests."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.llama_source import llama_source

PICTURE = "data:image/png;base64,AAAA"
NOUL = {"type": "noul", "instructions": "Is it damaged?"}
ABOUT_ONE_MODEL = re.compile(
    r"_(d1|noncausal|default_instructions|h2o|lev|kev|lfm2|vllm|granite|clef|minicpm)(_|\[|$)"
)
DIFFERENCES = {
    "test_systemone_json_state": "an object and its JSON text give different prompts",
    "test_systemone_invalid_request[data7]": "a score with one level is answered",
    "test_systemone_images": "pictures are refused",
    "test_systemone_images_not_supported": "with 422, and not 501",
    "test_systemone_shared_prompt": "it reads llama-server's metrics",
    "test_systemone_prompt_cache[None]": "it reads llama-server's log",
    "test_systemone_prompt_cache[100]": "it reads llama-server's log",
    "test_systemone_prompt_cache_child_slots": "it reads llama-server's log",
}
"""The tests that fail, each for a reason that tests/README.md gives."""


def message(part):
    return [{"role": "user", "content": [{"type": "text", "text": "See this."}, part]}]


def test_a_picture_is_refused_however_it_is_sent(start):
    http, plain = start().http, {"state": "A parcel.", "questions": {"q": NOUL}}
    part = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    for change in (
        *({key: [PICTURE]} for key in ("images", "image", "assets", "audio")),
        {"state": PICTURE},
        {"state": {"photo": PICTURE}},
        {"state": message(part)},
        {"state": [{"role": "user", "content": "See this.", "images": ["AAAA"]}]},
        {"state": [{"inline_data": {"mime_type": "image/png", "data": "AAAA"}}]},
        {"state": message({"type": "image", "source": {"type": "base64", "data": "AAAA"}})},
        {"questions": {"q": NOUL | {"instructions": {"type": "input_audio", "input_audio": {}}}}},
        {"questions": {"q": NOUL | {"images": ["https://example.com/a.png"]}}},
    ):
        for route in ("/v1/systemone", "/invocations"):
            reply = http.post(route, json=plain | change)
            assert reply.status_code == 422 and "text only" in reply.text, change
    texts = [{"type": "document", "source": "email"}, {"type": "file", "file": "a.py", "images": 2}]
    for change in ({"images": []}, {"state": texts}):
        assert http.post("/v1/systemone", json=plain | change).status_code == 200


def test_a_level_may_have_no_description(start):
    question = {"type": "score", "criteria": ["can wait", None, "right now"]}
    reply = start().http.post("/v1/systemone", json={"state": "a", "questions": {"q": question}})
    assert reply.json()["answers"]["q"]["legend"] == {"0": "can wait", "1": None, "2": "right now"}


def test_llama_cpps_own_tests_pass_but_for_the_listed_differences(start, tmp_path):
    theirs = llama_source() / "tools/server/tests/unit/test_systemone.py"
    if not theirs.exists():
        pytest.skip("this release of llama.cpp has no System One")
    aimed = {"LOGITGATE_TEST_URL": str(start().http.base_url).rstrip("/")}
    aimed["PYTHONPATH"] = str(Path(__file__).with_name("llama_cpp_suite"))
    alone = ["--noconftest", "-c", os.devnull, "--import-mode=importlib", "-p", "no:cacheprovider"]
    command = [sys.executable, "-B", "-m", "pytest", *alone, "--junitxml=ran.xml", theirs]
    subprocess.run(command, cwd=tmp_path, env=os.environ | aimed, capture_output=True)
    ran = ElementTree.parse(tmp_path / "ran.xml").iter("testcase")
    passed = {
        it.get("name"): not len(it) for it in ran if not ABOUT_ONE_MODEL.search(it.get("name"))
    }
    assert {name for name, ok in passed.items() if not ok} == DIFFERENCES.keys()
    assert sum(passed.values()) == 12
