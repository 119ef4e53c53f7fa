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
    **_all(
        "jaxci does not run Bazel",
        "XLA_GIT_DIR CLONE_MAIN_XLA XLA_COMMIT XLA_TRACK BUILD_ARTIFACT_WITH_RBE "
        "WRITE_TO_BAZEL_REMOTE_CACHE BUILD_JAXLIB BUILD_JAX BAZEL_OUTPUT_BASE BAZEL_CPU_RBE_MODE "
        "BAZEL_TARGETS TEST_TAG_FILTERS USE_PARALLEL_ACCELERATOR_RUNNER LOCAL_TEST_JOBS "
        "EXCLUDE_TEST_TARGETS ENABLE_BZLMOD WHEEL_VERSION_SUFFIX GATE_TARGETS_FILE ONEAPI_VERSION",
    ),
    **_all(
        "jaxci does not start containers",
        "RUN_DOCKER_CONTAINER DOCKER_IMAGE DOCKER_WORK_DIR DOCKER_ARGS",
    ),
}
