import pytest
import timm
import torch
from safetensors.torch import save_file

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.backbones import BackboneSpec, load_backbone

TINY = "test_resnet.r160_in1k"


def test_a_bare_name_is_refused_because_its_weights_drift():
    with pytest.raises(InputError, match=r"not a full timm tag.*resnet50\.tv_in1k"):
        BackboneSpec.find("resnet50")


def test_inputs_follow_the_papers():
    def shape(tag, finetune):
        view = BackboneSpec.find(tag).view(finetune)
        return view.size, view.crop, view.interpolation, view.keep_aspect

    assert shape("resnet50.tv_in1k", False) == (256, 224, "bilinear", False)
    assert shape("vit_large_patch14_dinov2.lvd142m", False) == (224, 224, "bicubic", True)
    assert shape("vit_large_patch14_dinov2.lvd142m", True) == (256, 224, "bicubic", False)


def test_weights_come_from_a_file_and_are_restored_for_each_run(tmp_path):
    state = {name: value.half() for name, value in timm.create_model(TINY).state_dict().items()}
    save_file(state, tmp_path / "w.safetensors")
    spec = BackboneSpec.find(TINY, tmp_path / "w.safetensors")
    first = load_backbone(spec)
    with torch.no_grad():
        next(first.parameters()).zero_()
    again = load_backbone(spec)
    assert again is first
    for name, value in again.network.state_dict().items():
        assert torch.equal(value.half(), state[name])
    assert again(torch.zeros(2, 3, 64, 64)).shape == (2, again.width)


def test_weights_of_another_network_are_refused(tmp_path):
    save_file({"other.weight": torch.zeros(1)}, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match="does not hold"):
        load_backbone(BackboneSpec.find(TINY, tmp_path / "w.safetensors"))


def test_a_pickle_is_refused(tmp_path):
    torch.save(timm.create_model(TINY).state_dict(), tmp_path / "w.pth")
    with pytest.raises(InputError, match="Pickles"):
        BackboneSpec.find(TINY, tmp_path / "w.pth")
