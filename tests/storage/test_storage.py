import hashlib
import os
import threading
import uuid

import pytest
import s3fs
from aiobotocore.client import AioBaseClient

from i2i.errors import UserError
from i2i.results import lease as leases
from i2i.results.lease import lease
from i2i.storage.documents import Stored
from i2i.storage.download import download
from i2i.storage.location import S3_OPTIONS, Location
from i2i.storage.prefetch import threads_for
from i2i.storage.weights import file_hash
from i2i.workflows.planning.plan import storage_root
from tests.support import wait_for


@pytest.fixture(params=["folder", "s3"])
def root(request, tmp_path):
    on_s3 = request.param == "s3"
    return Location.of(f"{request.getfixturevalue('bucket')}/{uuid.uuid4()}" if on_s3 else tmp_path)


def test_files_with_any_name(root):
    names = ["a [1]*.txt", "a 1.txt", "b/c::d.txt", "b/猫 #%20.txt", "bb/e.txt"]
    for name in names:
        (root / name).write(name.encode())
    assert [file.path for file in root.files()] == sorted(names)
    assert [(root / name).read().decode() for name in names] == names
    (root / names[0]).delete()
    (root / "b").delete()
    assert [file.path for file in root.files()] == ["a 1.txt", "bb/e.txt"]
    assert (root / "b").children() == [] and (root / "bb").children() == ["e.txt"]
    with pytest.raises(FileNotFoundError):
        (root / names[0]).read()


def test_only_the_first_creation_counts(root):
    assert (root / "x").create(b"first")
    assert not (root / "x").create(b"second")
    assert (root / "x").read() == b"first"


def test_a_rewritten_file_has_another_version(root):
    (root / "x").write(b"a")
    before = root.files()
    assert root.files() == before
    wait_for(lambda: (root / "x").write(b"b") or root.files() != before, seconds=5)


@pytest.mark.parametrize("mode", ["down", "503"])
def test_only_a_store_that_has_answered_is_waited_for(flaky_store, bucket, mode, monkeypatch):
    monkeypatch.setattr("i2i.storage.location.HICCUP_SECONDS", 0)
    fs = s3fs.S3FileSystem(endpoint_url=flaky_store.url, **S3_OPTIONS)
    fs.retries = 1
    file, flaky_store.mode = Location(fs, f"test/{uuid.uuid4()}"), mode
    with pytest.raises(UserError, match="Cannot write"):
        file.write(b"x")
    threading.Timer(0.5, setattr, (flaky_store, "mode", "up")).start()
    assert file.patiently().create(b"x") and not file.patiently().create(b"y")


def test_a_missing_bucket_is_refused_and_not_made(bucket):
    Location.of(f"{bucket}/new").check_writable()
    with pytest.raises(UserError, match="Check that the bucket exists"):
        Location.of("s3://misspelt/new").check_writable()
    assert not Location.of("s3://misspelt").exists()


def test_a_store_that_ignores_conditional_writes_is_refused(bucket, monkeypatch):
    send = AioBaseClient._make_api_call

    def unconditional(client, operation, arguments):
        return send(client, operation, {k: v for k, v in arguments.items() if k != "IfNoneMatch"})

    monkeypatch.setattr(AioBaseClient, "_make_api_call", unconditional)
    with pytest.raises(UserError, match="ignores conditional writes"):
        (root := Location.of(f"{bucket}/careless")).check_writable()
    assert not root.files()


def test_credentials_that_were_missing_are_looked_for_again(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("i2i.storage.location.HICCUP_SECONDS", 0)
    monkeypatch.setenv("HOME", str(tmp_path))
    file = Location(s3fs.S3FileSystem(skip_instance_cache=True, **S3_OPTIONS), "test/late")
    key = os.environ["AWS_ACCESS_KEY_ID"]
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(UserError, match="Unable to locate credentials"):
        file.write(b"x")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
    monkeypatch.setattr("i2i.storage.location.HICCUP_SECONDS", 5)
    file.write(b"x")
    assert file.read() == b"x"


def test_a_web_page_is_not_taken_for_the_file(web, tmp_path):
    folder, url = web
    (folder / "set.zip").mkdir()
    (folder / "set.zip/index.html").write_text("<p>Too many people have downloaded this file.</p>")
    with pytest.raises(UserError, match="a web page in place of the file"):
        download(f"{url}/set.zip", tmp_path / "set.zip", "")
    assert not (tmp_path / "set.zip").exists()


def test_threads_follow_the_cores_that_this_process_may_use(tmp_path):
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert threads_for(Location.of(tmp_path)) == 1
    finally:
        os.sched_setaffinity(0, before)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    file = Location.of(tmp_path / "x")
    file.write(b"old")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="No space left"):
        file.write(b"new")
    assert file.read() == b"old" and Location.of(tmp_path).children() == ["x"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    (Location.of(tmp_path) / "real/a.png").write(b"")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/cat").symlink_to(tmp_path / "real")
    (tmp_path / "set/again").symlink_to(tmp_path / "set")
    assert [file.path for file in Location.of(tmp_path / "set").files()] == ["cat/a.png"]


@pytest.mark.parametrize(
    ("text", "message"), [(b'{"format": 2}', "newer i2i"), (b"{", "cut short"), (b"{]", "damaged")]
)
def test_a_document_that_cannot_be_read(tmp_path, text, message):
    (file := Location.of(tmp_path / "x.json")).write(text)
    with pytest.raises(UserError, match=message):
        Stored.read(file)


def test_results_stay_out_of_a_folder_that_ray_will_delete(tmp_path, monkeypatch):
    (job := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(job)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert storage_root("runs").path == str(tmp_path / "i2i/runs")


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 2)


def test_a_second_driver_is_refused_until_the_first_ends_or_dies(root, short_leases):
    with lease(root), pytest.raises(UserError, match="Another driver is running"), lease(root):
        pass
    with lease(root):
        pass
    (root / "lease/3").write(b"a driver that died")
    with lease(root):
        assert (root / "lease/4").exists()


def test_a_driver_that_lost_its_lease_stops(tmp_path, short_leases):
    root = Location.of(tmp_path)
    with pytest.raises(UserError, match="taken over"), lease(root):
        (root / "lease/2").write(b"the successor")
        wait_for(lambda: False, seconds=10)


def test_a_files_hash_follows_a_change_that_keeps_its_size_and_date(tmp_path):
    (file := tmp_path / "weights").write_bytes(b"first")
    before = file.stat()
    assert file_hash(file) == hashlib.sha256(b"first").hexdigest()
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock is coarse.
        file.write_bytes(b"other")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file_hash(file) == hashlib.sha256(b"other").hexdigest()
