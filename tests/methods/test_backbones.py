import pytest
import timm
import torch
from safetensors.torch import save_file

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.backbone_spec import KNOWN, SMALL_CNN, BackboneSpec
from shiftbench.datamodules.features.backbones import describe_tag, load_network

TINY = "test_resnet.r160_in1k"


def test_a_bare_name_is_refused_because_its_weights_drift():
    with pytest.raises(InputError, match=r"not a full timm tag.*resnet50\.tv_in1k"):
        BackboneSpec.find("resnet50")


@pytest.mark.parametrize("tag", sorted(KNOWN.keys() - {SMALL_CNN}))
def test_what_is_known_of_a_backbone_is_what_timm_says(tag):
    assert vars(KNOWN[tag]) == describe_tag(tag)


def test_the_small_cnn_has_the_width_that_is_known_of_it():
    info, network = KNOWN[SMALL_CNN], load_network(BackboneSpec.find(SMALL_CNN))
    assert network(torch.zeros(2, 3, info.input_size, info.input_size)).shape == (2, info.width)


def test_inputs_follow_the_papers():
    def shape(tag, finetune):
        resizing = BackboneSpec.find(tag).preprocessing(finetune)
        return resizing.size, resizing.crop, resizing.interpolation, resizing.keep_aspect

    assert shape("resnet50.tv_in1k", False) == (256, 224, "bilinear", False)
    assert shape("vit_large_patch14_dinov2.lvd142m", False) == (224, 224, "bicubic", True)
    assert shape("vit_large_patch14_dinov2.lvd142m", True) == (256, 224, "bicubic", False)


def test_weights_come_from_a_file_and_are_restored_for_each_run(tmp_path):
    state = {name: value.half() for name, value in timm.create_model(TINY).state_dict().items()}
    save_file(state, tmp_path / "w.safetensors")
    spec = BackboneSpec.find(TINY, tmp_path / "w.safetensors")
    first = load_network(spec)
    with torch.no_grad():
        next(first.parameters()).zero_()
    again = load_network(spec)
    assert not next(first.parameters()).any()  # Loading another copy leaves this one alone.
    for name, value in again.state_dict().items():
        assert torch.equal(value.half(), state[name])
    assert again(torch.zeros(2, 3, 64, 64)).shape == (2, spec.info.width)


def test_weights_of_another_network_are_refused(tmp_path):
    save_file({"other.weight": torch.zeros(1)}, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match="does not hold"):
        load_network(BackboneSpec.find(TINY, tmp_path / "w.safetensors"))


def test_a_pickle_is_refused(tmp_path):
    torch.save(timm.create_model(TINY).state_dict(), tmp_path / "w.pth")
    with pytest.raises(InputError, match="Pickles"):
        BackboneSpec.find(TINY, tmp_path / "w.pth")
