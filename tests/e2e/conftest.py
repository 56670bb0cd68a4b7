import pytest
from rig import isolation
from rig.clouds import Clouds
from rig.cluster import Cluster
from rig.release import Release

isolation.enter()


@pytest.fixture(scope="module")
def new_cluster(tmp_path_factory):
    started = []

    def start(version="1.34", flags=""):
        started.append(Cluster(tmp_path_factory.mktemp("cluster"), version))
        return started[-1].control("up", flags)

    yield start
    for cluster in started:
        cluster.control("down")


@pytest.fixture(scope="module")
def cluster(new_cluster):
    return new_cluster()


@pytest.fixture(scope="module")
def release(cluster):
    with Release(cluster) as release:
        yield release


@pytest.fixture
def clouds(cluster, tmp_path):
    return Clouds(cluster, tmp_path)
