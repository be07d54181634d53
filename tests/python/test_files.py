"""Saved kernels, traces and records, as editors, shells and other users leave them."""

import codecs
import os
import stat
import struct

import pytest
from schedules import add_schedule

import lanewise as lw


@pytest.fixture(params=["kernel", "trace"])
def saved(request, add):
    """Something to save, and a test of whether a file holds it."""
    if request.param == "kernel":
        return add, lambda path: lw.load(path).source() == add.source()
    trace = add_schedule().trace()
    return trace, lambda path: str(lw.Trace.load(path)) == str(trace)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755])
def test_saving_keeps_a_files_mode(saved, tmp_path, mode):
    (thing, holds_it), path = saved, tmp_path / "file"
    path.touch()
    path.chmod(mode)
    thing.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode and holds_it(path)


def test_a_new_file_follows_the_umask(saved, tmp_path):
    before = os.umask(0o027)
    try:
        saved[0].save(tmp_path / "file")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o640


def test_saving_keeps_a_files_owner(add, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    path = tmp_path / "file"
    path.touch()
    os.chown(path, 1234, 5678)
    add.save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_saving_keeps_an_access_list(add, tmp_path):
    path, name, no_id = tmp_path / "file", "system.posix_acl_access", 2**32 - 1
    owner, user, group, mask, other = 1, 2, 4, 16, 32
    entries = [
        (owner, 6, no_id),
        (user, 4, os.getuid()),
        (group, 0, no_id),
        (mask, 4, no_id),
        (other, 0, no_id),
    ]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    path.touch()
    try:
        os.setxattr(path, name, access)
    except OSError:
        pytest.skip("this file system has no access lists")
    add.save(path)
    assert os.getxattr(path, name) == access


@pytest.mark.parametrize("exists", [True, False])
def test_saving_writes_through_symbolic_links(saved, tmp_path, exists):
    thing, holds_it = saved
    (tmp_path / "store").mkdir()
    link, middle, real = tmp_path / "link", tmp_path / "store/latest", tmp_path / "store/first"
    link.symlink_to("store/latest")
    middle.symlink_to("first")
    if exists:
        real.touch(0o600)
    thing.save(link)
    assert link.is_symlink() and middle.is_symlink() and holds_it(real)
    assert not exists or stat.S_IMODE(real.stat().st_mode) == 0o600
    assert len(list(tmp_path.rglob("*"))) == 4


def test_a_loop_of_links_is_refused(saved, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(lw.Error, match=r"loop.*levels of symbolic links"):
        saved[0].save(tmp_path / "loop")


@pytest.mark.parametrize("read", [lw.load, lw.Trace.load])
def test_an_error_may_name_a_path_that_is_not_utf8(tmp_path, read):
    with pytest.raises(lw.Error, match=r"caf\\xe9.*No such file"):
        read(tmp_path / os.fsdecode(b"caf\xe9"))


def test_a_kernel_whose_line_endings_were_converted(add):
    with pytest.raises(lw.Error, match="line endings"):
        lw.Kernel.from_bytes(add.to_bytes().replace(b"\n", b"\r\n"))


X = lw.placeholder((64,), lw.f32, "größe")
ARGUMENTS = [X, lw.compute((64,), lambda i: X[i] + 1, "y")]


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    path = tmp_path_factory.mktemp("records") / "tuned.jsonl"
    lw.tune(ARGUMENTS, "host", budget=0, records=path, progress=False)
    return path.read_bytes().splitlines()[-1]


def recorded(path, contents):
    path.write_bytes(contents)
    schedule = lw.recorded_schedule(ARGUMENTS, "host", path)
    return schedule and str(schedule.trace())


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_typo_in_a_record_is_never_taken_for_a_torn_line(record, tmp_path, ending):
    marks = [n for n, byte in enumerate(record) if byte in b'{}[]":']
    for typo in [record[:n] + record[n + 1 :] for n in marks] + [
        record + b",",
        record.replace(b":1,", b":1..,"),
    ]:
        with pytest.raises(lw.Error, match=r"line 2 is (not a Lanewise record|damaged|nested)"):
            assert recorded(tmp_path / "file", record + ending + typo + ending) is None, typo


def test_a_line_torn_anywhere_is_skipped(record, tmp_path):
    path = tmp_path / "file"
    for length in range(len(record)):
        assert recorded(path, record[:length]) is None
        assert recorded(path, record[:length] + b"\0" * 9) is None
        assert length == len(record) - 1 or recorded(path, record[:length] + b"\n" + record)
    path.write_bytes(record[:-1])
    result = lw.tune(ARGUMENTS, "host", budget=0, records=path, progress=False)
    assert recorded(path, path.read_bytes()) == str(result.schedule.trace())


def test_what_editors_add_changes_nothing(record, tmp_path):
    path, mark = tmp_path / "file", codecs.BOM_UTF8
    clean = recorded(path, record + b"\n")
    for contents in (record, mark + record + b"\r\n\r\n", mark + b"\r\n" + mark + record + b" \n"):
        assert recorded(path, contents) == clean is not None
    trace = lw.auto_schedule(ARGUMENTS, "host").trace()
    path.write_bytes(mark + trace.to_json().replace("\n", "\r\n").encode())
    assert str(lw.Trace.load(path)) == str(trace)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_other_encodings_are_named_as_the_cause(record, tmp_path, encoding):
    path = tmp_path / "file"
    with pytest.raises(lw.Error, match=r"line 1 .*UTF-8"):
        recorded(path, (record.decode() + "\n").encode(encoding))
    path.write_text(lw.Schedule(ARGUMENTS).trace().to_json(), encoding)
    with pytest.raises(lw.Error, match="save it as UTF-8"):
        lw.Trace.load(path)
