"""What a backend's TOML declares. docs/configuration.md describes each key."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from jaxci.system.tables import Declaration

Variables = dict[Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$")], str]


class BackendPackage(Declaration, frozen=True):
    requirement: str
    follows_jaxlib: bool = False
    """It must be of the same release as jaxlib."""
    index: str = ""
    """It comes from this index alone, and nothing else does."""
    prerelease: bool = False
    runtime: str = ""
    """The vendor's runtime and its version here, as in "ROCm 7.2". A wheel that names a later one,
    in its local version or its summary, does not fit."""


class Phase(Declaration, frozen=True):
    """One run of pytest."""

    devices: Literal["each", "all"] = "each"
    """Workers with a device each, or one process with them all."""
    marker: str = ""
    without_marker: str = ""
    tests: list[str] = []
    pytest_args: list[str] = []
    env: Variables = {}


class WorkerPolicy(Declaration, frozen=True):
    count: int = 0
    """In place of the one that follows from the rest."""
    max: int = 0
    host_gib: float = 0
    """The RAM that one worker needs."""
    device_gib: float = 0
    """The device memory that one worker needs."""
    min_per_device: int = 1
    max_per_device: int = 0


class CheckConfig(Declaration, frozen=True):
    """How to load the plugin, and compile for its target, without a device."""

    library: str = ""
    """The PJRT plugin, as a pattern within site-packages."""
    target: str = ""
    """A topology's name; or with `config`, a key of `figures` or the path of a whole config."""
    config: str = ""
    """XLA's GPU target config, with `{figures}` for those of the target."""
    figures: dict[str, str] = {}
    needs_runtime: bool = False
    """Where the vendor's libraries are absent, empty ones stand in for them."""
    vendor_symbols: list[str] = []
    """Patterns for the symbols without a version that those libraries define."""
    hint: str = ""
    """What to do about a plugin that does not load."""
    needs_device: str = ""
    """A pattern for the compiler's errors which mean that a program needs the device to compile."""


class ContainerConfig(Declaration, frozen=True):
    image: str = ""
    unfit_images: list[str] = []
    """Patterns for images that an env file names for all backends, and that lack this one's."""
    devices: list[str] = []
    """Patterns of device files to pass in."""
    flags: list[str] = []
    device_flags: list[str] = []
    """More flags, for a job that uses the device."""
    forward_env: list[str] = []
    """Patterns of the vendor's variables, which the container gets too."""


class Toolkit(Declaration, frozen=True):
    """How to find the vendor's toolkit where no variable names it."""

    variable: str
    command: list[str]
    """It prints the toolkit's folder."""
    libraries: str = ""
    """A folder within that, for LD_LIBRARY_PATH."""


class BazelPhase(Declaration, frozen=True):
    targets: list[str] = []
    options: list[str] = []
    where: Literal["both", "local", "remote"] = "both"
    devices: Literal["each", "all"] = "all"
    """Whether each test on this machine gets one device, or all of them."""


class BazelAddition(Declaration, frozen=True):
    """What the tests get where each `{blank}` in `when` matches one of its patterns, and none in
    `unless` does."""

    when: dict[str, list[str]] = {}
    unless: dict[str, list[str]] = {}
    options: list[str] = []
    targets: list[str] = []


class BazelConfig(Declaration, frozen=True):
    """`[tool.jaxci.bazel]`, with a backend's `bazel` laid over it. See docs/configuration.md."""

    workspace: str = "."
    startup_options: list[str] = []
    options: list[str] = []
    local_options: list[str] = []
    rbe_options: tuple[str, ...] = ("--config=rbe",)
    cache_options: list[str] = []
    cache_push_options: list[str] = []
    lenient: bool = False
    """A `--config` that the workspace does not define is left out, unless it is for RBE."""
    wheel_options: list[str] = []

    targets: tuple[str, ...] = ("//...",)
    test_options: tuple[str, ...] = (
        "--test_env=JAX_PLATFORMS={jax_platforms}",
        "--repo_env=HERMETIC_PYTHON_VERSION={python_version}",
    )
    more_test_options: list[str] = []
    local_tests: bool = False
    """The tests need this machine's devices even when RBE builds them."""
    phases: dict[str, BazelPhase] = {}
    additions: dict[str, BazelAddition] = {}

    recipe: str = ""
    """A function that makes the command for one of the JAX wheels that the repository `builds`."""
    builds: list[str] = []
    script_flags: list[str] = []
    native_sources: list[str] = []
    not_native: list[str] = []
    not_inputs: list[str] = []

    def runs_tests_here(self, rbe: bool) -> bool:
        return not rbe or self.local_tests


class Backend(Declaration, frozen=True):
    name: str
    hardware: str
    """What it needs, as in "test-3.12-rocm needs an AMD GPU"."""
    platform: str
    """JAX's name for it."""
    vendor: str = ""
    """A pattern that the device's kind or its client's version must match."""

    packages: list[str | BackendPackage] = []
    requirements: list[str] = []
    jax_extras: list[str] = []
    project_extras: list[str] = []
    """The first of these that the project has is installed. Default: the backend's name."""
    vendor_libraries: list[str] = []
    audit_ceiling: Annotated[str, Meta(pattern=r"^((many|musl)linux_\d+_\d+)?$")] = ""
    """For its plugin's wheels, in place of the project's."""
    toolkit: Toolkit | None = None

    probe: str = ""
    """A function that finds the devices. Or else, there is one for each of `device_files`."""
    device_files: list[str] = []
    min_devices: int = 0
    visible_devices: list[str] = []
    """The variable that selects devices, then any that select among those again."""
    pinned_env: Variables = {}
    controller_env: Variables = {}
    """For the process that starts the workers, and runs no test itself."""
    lock_file: str = ""
    busy_message: str = ""
    keep_proof: bool = False
    """One proof lasts until the packages change or the machine restarts."""

    env: Variables = {}
    env_before_jaxlib: dict[Annotated[str, Meta(pattern=r"^\d+(\.\d+)*$")], Variables] = {}
    """What replaces parts of `env` with a jaxlib that is older than the key."""
    forced_env: Variables = {}
    """Unlike `env`, whatever the caller has set."""
    core_dumps: bool = True
    pytest_args: list[str] = []
    workers: WorkerPolicy = WorkerPolicy()
    phases: dict[str, Phase] = {}
    check: CheckConfig = CheckConfig()
    bazel: dict[str, Any] = {}
    container: ContainerConfig = ContainerConfig()
