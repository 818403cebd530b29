"""The papers' networks against torchvision's, and MatConvNet's files against convolutions in NumPy."""

import numpy as np
import pytest
import scipy.io
import torch
import torchvision
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_backbone
from helpers import ROOT, config
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn
from torch.testing import assert_close

from wccn_sgwsod.errors import InputError
from wccn_sgwsod.modeling import ClassicFCHead


def paper_config(name, **settings):
    file = ROOT / "configs/voc07/wsddn_vgg16.yaml"
    return config(file, MODEL__BACKBONE__NAME=name, MODEL__ROI_BOX_HEAD__FC_DIM=8, **settings)


@pytest.mark.parametrize(("name", "side", "channels", "bins"), [("VGG16", 224, 512, 7), ("AlexNet", 223, 256, 6)])
def test_torchvisions_weights_give_torchvisions_fc7(tmp_path, name, side, channels, bins):
    with torch.device("meta"):
        reference = torchvision.models.get_model(name.lower())
    connected = [nn.Linear(channels * bins**2, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU()]
    reference.classifier = nn.Sequential(*connected)
    for layer in reference.features.to_empty(device="cpu"):
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
            nn.init.kaiming_normal_(layer.weight)
    torch.save(reference.state_dict(), tmp_path / "weights.pth")
    cfg = paper_config(name, MODEL__BACKBONE__WEIGHTS=tmp_path / "weights.pth")
    backbone, head = build_backbone(cfg), ClassicFCHead(cfg, ShapeSpec(channels, bins, bins)).eval()
    image = torch.randn(1, 3, side, side)
    assert_close(head(reference.features[-1](backbone.features(image))), reference(image))
    assert_close((backbone.input_scale, backbone.input_shift), (torch.ones(3, 1, 1), torch.zeros(3, 1, 1)))


@pytest.mark.parametrize("name", ["VGG16", "AlexNet", "VGG-CNN-F", "VGG-CNN-M-1024"])
def test_each_cell_is_centred_on_its_own_pixels(name):
    backbone = build_backbone(paper_config(name, MODEL__BACKBONE__PRETRAINED=False)).double()
    for index, layer in enumerate(backbone.features):
        if isinstance(layer, nn.MaxPool2d):
            backbone.features[index] = nn.AvgPool2d(layer.kernel_size, 2, ceil_mode=True)
        elif isinstance(layer, nn.Conv2d):
            backbone.features[index] = nn.AvgPool2d(layer.kernel_size, layer.stride, layer.padding)
        else:
            backbone.features[index] = nn.Identity()
    ramp = (torch.arange(320.0) + 0.5).expand(1, 1, 304, 320)
    cells = backbone.feature_map(ramp)
    assert cells.shape[2:] == (19, 20) and abs(cells[0, 0, 9, 10] - 10.5 * 16) <= 0.5


@pytest.mark.parametrize("old_layout", [False, True])
def test_matconvnets_layout(tmp_path, old_layout):
    rng = np.random.default_rng(0)
    shapes = [(11, 11, 3, 64), (5, 5, 64, 256), *[(3, 3, 256, 256)] * 3, (6, 6, 256, 8), (1, 1, 8, 8), (1, 1, 8, 5)]
    weights = [(rng.normal(0, 0.1, shape).astype("f"), rng.random((shape[3], 1), "f")) for shape in shapes]
    layers = []
    for kernel, bias in weights:
        cell = np.empty(2, object)
        cell[:] = kernel, bias
        layers += [{"type": "conv"} | ({"filters": kernel, "biases": bias} if old_layout else {"weights": cell})]
        layers += [{"type": "relu"}]
    normalization = {"normalization": {"averageImage": np.ones((4, 4, 1)) * [120.0, 110, 100]}}
    net = {"layers": np.array(layers, object)}
    scipy.io.savemat(tmp_path / "f.mat", {"net": net | normalization} if old_layout else net | {"meta": normalization})
    cfg = paper_config("VGG-CNN-F", MODEL__BACKBONE__WEIGHTS=tmp_path / "f.mat")
    backbone, head = build_backbone(cfg), ClassicFCHead(cfg, ShapeSpec(256, 6, 6)).eval()

    def convolve(values, kernel, bias):  # H x W x in, as MatConvNet holds an image
        return np.einsum("yxchw,hwco->yxo", sliding_window_view(values, kernel.shape[:2], (0, 1)), kernel) + bias[:, 0]

    def planes(values):
        return torch.from_numpy(values).float().permute(2, 0, 1)[None]

    pixels, pooled = rng.uniform(0, 255, (11, 11, 3)), rng.normal(size=(6, 6, 256))
    given = planes((pixels - cfg.MODEL.PIXEL_MEAN) / cfg.MODEL.PIXEL_STD) * backbone.input_scale + backbone.input_shift
    expected = planes(convolve(pixels - [120, 110, 100], *weights[0]))
    assert_close(backbone.features[0](given), expected, atol=0.01, rtol=0)
    fc7 = convolve(convolve(pooled, *weights[5]).clip(min=0), *weights[6]).clip(min=0)
    assert_close(head(planes(pooled)), planes(fc7).flatten(1), atol=1e-3, rtol=0)
    with pytest.raises(InputError, match="VGG-CNN-M-1024 with this"):
        build_backbone(paper_config("VGG-CNN-M-1024", MODEL__BACKBONE__WEIGHTS=tmp_path / "f.mat"))


def test_fully_connected_layers_slide_as_convolutions():
    head = ClassicFCHead(paper_config("VGG16", MODEL__BACKBONE__PRETRAINED=False), ShapeSpec(4, 7, 7)).eval()
    features = torch.randn(4, 18, 22)
    window = nn.functional.max_pool2d(features, 2)[:, 1:8, 2:9]
    assert_close(head.slide(features)[4, 5], head(window[None])[0])


def test_dropout_keeps_half_of_the_units_and_doubles_them():
    head = ClassicFCHead(config(), ShapeSpec(channels=1, height=1, width=1))
    torch.manual_seed(0)
    values = head._activate(torch.ones(3001, 7))
    assert set(values.unique().tolist()) == {0, 2} and (values.mean(dim=0) - 1).abs().max() < 0.07
