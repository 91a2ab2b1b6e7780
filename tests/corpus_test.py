"""Trained third-party models, from the folder that GRAPHPRESS_CORPUS names."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import decibels, load, quantize, session

CORPUS = Path(os.environ.get("GRAPHPRESS_CORPUS") or "absent").absolute()
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="GRAPHPRESS_CORPUS names no folder")


def model(name):
    description = json.loads((CORPUS / "models" / name / "model.json").read_text())
    outputs = [output["name"] for output in description["outputs"]]
    return load(CORPUS / "models" / name / description["path"]), description["inputs"][0], outputs


def photos(spec, count=24):
    _, height, width, channels = spec["shape"]
    with zipfile.ZipFile(CORPUS / "data/imagenet_sample/images.zip") as archive:
        files = [archive.open(name) for name in sorted(archive.namelist())[::-40][:count]]
        images = [Image.open(file).convert("RGB" if channels == 3 else "L") for file in files]
    pixels = np.float32([image.resize((width, height)) for image in images]) / 255
    low, high = spec["range"]
    return (low + pixels * (high - low)).reshape(-1, height, width, channels)


def results(graph_def, name, samples, output):
    with session(graph_def) as opened:
        return np.concatenate([opened.run(output, {name: sample}) for sample in samples])


def share(summary):
    return float(summary.coverage.share_text.removesuffix("%"))


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize(
    ("name", "least_decibels"),
    [
        ("espcn_x2", 25),
        ("fsrcnn_x2", 20),
        ("face_mask_ssd", 20),
        ("fruit_classifier", 5),
        ("mobilenet_v1_025_128", 5),
    ],
)
def test_image_models(name, least_decibels, calibrated):
    graph_def, spec, outputs = model(name)
    data = photos(spec)
    result, summary = quantize(graph_def, {spec["name"]: data} if calibrated else None, outputs)
    assert share(summary) >= 99
    for output in outputs:
        error = decibels(
            *(results(g, spec["name"], data[:, None], output) for g in (graph_def, result))
        )
        assert error > least_decibels
        if calibrated:
            assert summary.errors[output.removesuffix(":0")].decibels == pytest.approx(
                error, abs=0.1
            )


@pytest.mark.parametrize("calibration", ["wav_data:0", "Mfcc:0", None])
@pytest.mark.parametrize("name", ["kws_dnn", "kws_ds_cnn", "kws_crnn"])
def test_keyword_spotters_still_hear_the_words(name, calibration):
    graph_def, spec, (output,) = model(name)
    clips = [
        (CORPUS / f"data/speech/{word}.wav").read_bytes()
        for word in ("yes", "no", "silence", "noise")
    ]
    data = {
        "wav_data:0": np.array(clips),
        "Mfcc:0": results(graph_def, spec["name"], clips, "Mfcc:0"),
    }
    result, summary = quantize(
        graph_def, calibration and {calibration: data[calibration]}, [output]
    )
    assert share(summary) >= 90
    labels = (CORPUS / "models" / name / "labels.txt").read_text().split()
    scores = results(result, spec["name"], clips[:3], output)
    assert [labels[index] for index in scores.argmax(1)] == ["yes", "no", "_silence_"]
