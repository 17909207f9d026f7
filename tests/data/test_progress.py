import threading

from nlp_lstm.data import cache, progress


def test_a_log_file_gets_whole_lines_and_only_for_long_work(monkeypatch, capsys):
    with progress.progress_bar("Tokenizing", 4, " blocks") as bar:
        bar.update(1)
    assert capsys.readouterr().err == ""

    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with progress.progress_bar("Tokenizing", 4, " blocks") as bar:
        bar.update(1)
    printed = capsys.readouterr().err
    assert "\r" not in printed and printed.endswith("\n")
    assert printed.splitlines()[-1].startswith("Tokenizing:  25%")


def test_a_process_that_waits_for_an_entry_says_so_and_does_not_build_it(monkeypatch, tmp_path):
    building, announced, found = threading.Event(), threading.Event(), []
    monkeypatch.setattr(cache, "_SECONDS_OF_SILENT_WAITING", 0)
    monkeypatch.setattr(cache._log, "info", lambda *message: announced.set())

    def build(folder):
        building.set()
        (folder / "announced").write_text(str(announced.wait(300)))

    first = threading.Thread(target=lambda: found.append(cache.cached_folder("test", str(tmp_path), build)))
    first.start()
    building.wait(300)
    folder = cache.cached_folder("test", str(tmp_path), build=None)
    first.join()
    assert found == [folder] and (folder / "announced").read_text() == "True"
