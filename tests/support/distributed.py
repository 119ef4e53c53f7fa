"""Tests for several processes, which really compute together."""

JOINED = {
    "tests/conftest.py": "import jax\njax.distributed.initialize()\n",
    "tests/test_demo.py": """\
        import demo, jax, numpy, os, pytest, time
        from jax.experimental.multihost_utils import process_allgather

        def gather():
            return process_allgather(numpy.array(jax.process_index())).tolist()

        def test_first():
            assert gather() == [0, 1]
            print("on", os.environ.get("SLURMD_NODENAME"))

        def test_second():
            if jax.process_index() == 1:
                exec(os.environ.get("IN_ONE", ""))
            gather()

        def test_third():
            pass
        """,
}
