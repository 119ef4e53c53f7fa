"""Variables of JAX's own scripts that have no effect here, each with the reason."""


def _all(reason: str, names: str) -> dict[str, str]:
    return {f"JAXCI_{name}": reason for name in names.split()}


REASONS = {
    **_all(
        "the session's name chooses the job",
        "RUN_PYTEST_CPU RUN_PYTEST_GPU RUN_PYTEST_TPU RUN_BAZEL_TEST_CPU RUN_BAZEL_TEST_GPU_LOCAL "
        "RUN_BAZEL_TEST_GPU_RBE SETUP_TEST_ENVIRONMENT CLI_BUILD_MODE",
    ),
    **_all("JAXCI_PLUGIN_FROM chooses what is built", "BUILD_PLUGIN BUILD_PJRT"),
    **_all("native wheels are always audited", "RUN_AUDITWHEEL"),
    **_all(
        "the wheels under test are always installed and verified",
        "INSTALL_WHEELS_LOCALLY EXPECTED_WHEEL_VERSIONS_JSON",
    ),
    **_all("jaxci never switches a checkout to another commit", "RELEASE_TAG"),
    **_all(
        "internal to JAX's scripts",
        "TEMP_ENVFILE_DIR ROCM_LOCK_FLAG COLLECT_BAZEL_TEST_XMLS_VERBOSE DOCKER_CUDA_VERSION",
    ),
    **_all("local GPU and TPU tests always get a device each", "USE_PARALLEL_ACCELERATOR_RUNNER"),
}
