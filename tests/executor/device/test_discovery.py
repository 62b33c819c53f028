"""Which GPU and which backend a session gets, on machines with either driver, both or neither."""

import json
from types import SimpleNamespace

import pytest
from gl_application import application_context
from serving import check_run, dense_model, in_new_process

import texelrt
from texelrt.cli.main import main
from texelrt.device import discovery
from texelrt.device.protocol import DeviceInfo
from texelrt.glsl.target import Target

VULKAN = Target("compute", dialect="vulkan")


class Driver(SimpleNamespace):
    """Stands in for a device or an adapter."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def list_with(self, find):
        self.find_listing = find


def on_opengl(name, uuid=None, software=False):
    backends = ("fragment", "compute")
    return Driver(name=name, uuid=uuid, software=software, backends=backends, targets={x: Target(x) for x in backends})


def on_vulkan(name, uuid=b"?", software=False, discrete=True, opens=True):
    info = DeviceInfo(0, name, "", "", software, True, ("vulkan",))
    return Driver(
        name=name, uuid=uuid, is_software=software, is_discrete=discrete, info=info, target=VULKAN, opens=opens
    )


@pytest.fixture
def machine(monkeypatch):
    def open_adapter(adapter):
        if not adapter.opens:
            raise texelrt.DeviceError("vkCreateDevice failed")
        return adapter

    def install(devices, adapters):
        for index, device in enumerate(devices or ()):
            device.info = DeviceInfo(index, device.name, "", "", device.software, True, device.backends)
        monkeypatch.setattr(discovery.opengl, "devices", devices)
        monkeypatch.setattr(discovery.vulkan, "adapters", lambda: adapters)
        monkeypatch.setattr(discovery.vulkan, "open_device", open_adapter)

    for name in ("TEXELRT_BACKEND", "TEXELRT_DEVICE"):
        monkeypatch.delenv(name, raising=False)
    return install


def chosen(index=None, backend="auto"):
    device, target = discovery.open_device(index, backend)
    return device.find_listing().index, target.name


def test_each_gpu_is_listed_once_at_its_opengl_index(machine):
    devices = [on_opengl("Card/PCIe", b"1"), on_opengl("Card/PCIe", b"2"), on_opengl("Mesa Chip 620 (KBL GT2)")]
    adapters = [on_vulkan("Card", b"2"), on_vulkan("Accelerator"), on_vulkan("Chip 620 (ANV)", b"3")]
    machine([*devices, on_opengl("llvmpipe", software=True)], [on_vulkan("lavapipe", b"4", software=True), *adapters])
    listed = [(each.index, each.name[:4], "vulkan" in each.backends, len(each.backends)) for each in texelrt.devices()]
    assert listed == [
        (0, "Card", False, 2),
        (1, "Card", True, 3),
        (2, "Mesa", True, 3),
        (3, "llvm", True, 3),
        (4, "Acce", True, 1),
    ]
    assert [chosen(index) for index in range(5)] == list(
        enumerate(["compute", "vulkan", "vulkan", "fragment", "vulkan"])
    )
    assert (chosen(), chosen(backend="vulkan"), chosen(3, "vulkan")) == ((0, "compute"), (1, "vulkan"), (3, "vulkan"))
    with pytest.raises(texelrt.DeviceError, match="Card/PCIe has no Vulkan"):
        chosen(0, "vulkan")
    with pytest.raises(texelrt.DeviceError, match="Accelerator has no OpenGL"):
        chosen(4, "compute")
    with pytest.raises(texelrt.InputError, match=r"no device 5.*lists 5"):
        chosen(5, "vulkan")


def test_an_only_card_is_chosen_without_starting_opengl(machine):
    machine(None, [on_vulkan("lavapipe", software=True), card := on_vulkan("Card")])
    assert discovery.open_device(None, "auto") == (card, VULKAN)


def test_a_card_without_vulkan_is_not_passed_over_for_an_integrated_gpu(machine):
    machine([on_opengl("Card"), on_opengl("Chip")], [on_vulkan("Chip", discrete=False)])
    assert chosen() == (0, "compute")


def test_auto_falls_back_to_opengl_and_a_request_does_not(machine, caplog, monkeypatch):
    machine([on_opengl("Card")], [on_vulkan("Card", opens=False)])
    assert chosen() == (0, "compute") and "vkCreateDevice failed" in caplog.text
    monkeypatch.setenv("TEXELRT_BACKEND", "vulkan")
    with pytest.raises(texelrt.DeviceError, match="vkCreateDevice failed"):
        chosen()


def test_a_context_stays_with_opengl(monkeypatch):
    monkeypatch.setenv("TEXELRT_BACKEND", "vulkan")
    with application_context() as context:
        with texelrt.InferenceSession(dense_model(), context=context) as session:
            check_run(session)
            assert session.backend in session.device.backends and "vulkan" not in session.device.backends
        with pytest.raises(texelrt.InputError, match="context"):
            texelrt.InferenceSession(dense_model(), context=context, backend="vulkan")


@pytest.mark.parametrize(
    ("preparation", "advice"),
    [
        ("sys.modules['slangpy'] = None", 'pip install ".[vulkan]"'),
        ("from texelrt.device.vulkan import functions; functions._LOADERS[sys.platform] = 'absent'", "libvulkan1"),
        ("os.environ['VK_ICD_FILENAMES'] = os.environ['VK_DRIVER_FILES'] = '/absent.json'", "mesa-vulkan-drivers"),
    ],
    ids=["no extra", "no loader", "no driver"],
)
@pytest.mark.vulkan
def test_without_vulkan_the_error_says_what_to_install_and_opengl_works(preparation, advice):
    code = f"""{preparation}
check_run(texelrt.InferenceSession(dense_model()))
assert "vulkan" not in texelrt.devices()[0].backends
try:
    texelrt.InferenceSession(dense_model(), backend="vulkan")
except texelrt.DeviceError as error:
    print(error)
"""
    assert advice in in_new_process(code, TEXELRT_BACKEND="")


@pytest.mark.vulkan
def test_a_machine_with_vulkan_and_no_egl():
    code = """
from texelrt.device.opengl import current
current.EGL_LIBRARY = "libAbsent.so.1"
session = texelrt.InferenceSession(dense_model(), device=0)
check_run(session)
assert session.device == texelrt.devices()[0] and session.device.backends == ("vulkan",)
assert "slangpy" not in sys.modules
session.run(None, {"x": batch(3)}, keep_on_device=True)  # the process ends with work in flight
"""
    in_new_process(code, TEXELRT_BACKEND="vulkan")


@pytest.mark.vulkan
def test_the_commands_take_the_backend(capsys, tmp_path, monkeypatch):
    def report(*arguments):
        assert not main([*arguments, "--json"])
        return json.loads(capsys.readouterr().out)

    monkeypatch.setenv("TEXELRT_TUNING_FILE", str(tmp_path / "tuning.json"))
    (model := tmp_path / "model.onnx").write_bytes(dense_model().SerializeToString())
    assert any("vulkan" in each["backends"] for each in report("devices"))
    for command in ("profile", "tune"):
        assert report(command, str(model), "--shape", "x=3,16", "--backend", "vulkan")["backend"] == "vulkan"
    report("inspect", str(model), "--shape", "x=3,16", "--backend", "vulkan", "--shaders", str(tmp_path))
    assert (tmp_path / "000.comp").read_text("utf-8").count("push_constant") == 1
