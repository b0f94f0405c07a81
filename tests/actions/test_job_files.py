"""A job never replaces what it reads, and finds its files from its own directory."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError
from tests.actions.small_job import MODEL, ROWS, run, write_job
from tests.support import write


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_no_output_replaces_an_input_by_any_of_its_names():
    write_job(top="\ninclude=more.cntk")
    write("more.cntk", "traceLevel = 0")
    run()
    Path("soft").symlink_to("data.txt")
    Path("rows.z").hardlink_to("data.txt")
    before = contents()
    for arguments in [
        ["command=show", "show=[outputPath=rows]"],
        ["command=dump", f"dump=[action=dumpNodes; outputFile={MODEL}]"],
        ["command=dump", "dump=[action=dumpNodes; outputFile=data.txt]"],
        ["command=draw", "draw=[action=plot; outputDotFile=job.cntk]"],
        ["command=score", f"reader=[writerType=BinaryReader; wfile={MODEL}]"],
        ["command=score", "stderr=soft"],
        ["command=score", "stderr=more.cntk", "appendLogFile=true"],
        ["command=score", "stderr=net.ndl"],
        ["command=score", "doneFile=out/../labels.txt"],
        ["command=score", "metricsFile=rows.z"],
        ["makeMode=false", "modelPath=data.txt"],
    ]:
        with pytest.raises(CntkError, match="would destroy the job's"):
            run(*arguments)
        assert contents() == before, arguments


def test_the_log_spares_a_file_that_only_a_script_names():
    write_job()
    write(
        "net.ndl",
        Path("net.ndl").read_text().replace("init=fixedValue, value=0", 'init=fromFile, initFromFilePath="w.txt"'),
    )
    weights = write("w.txt", "1 0\n0 1\n")
    with pytest.raises(CntkError, match="would destroy"):
        run("stderr=w.txt")
    assert weights.read_text() == "1 0\n0 1\n"


def test_an_output_may_be_the_next_commands_data_again_and_again():
    second = "reader = [ readerType = UCIFastReader ; file = out/shown.z ; features = [ dim = 2 ] ]"
    write_job(top=f"again = [ action = write ; outputPath = out/again ; {second} ]")
    for _ in range(2):
        assert run("command=fit:show:again")[2].samples_written == 7


def test_a_log_named_like_the_models_folder_gets_the_older_name():
    write_job()
    run("stderr=out")
    assert "Finished Epoch[ 2 of 2]" in Path("out_fit.log").read_text()


def test_paths_from_windows(capsys):
    write_job(folder="Job")
    cntklite.run("currentDirectory=job", "configFile=JOB.cntk", "reader=[file=.\\Data.TXT]", "modelPath=D:\\runs\\m")
    assert Path("Job/D:/runs/m").exists()
    assert "D:/runs' has a Windows drive" in capsys.readouterr().err


def test_threads_that_run_jobs_have_their_own_directories():
    for count in (1, 2):
        write_job(folder=str(count))
        write(f"{count}/data.txt", ROWS * count)
    start = Path.cwd()

    def job(count):
        return cntklite.run(f"currentDirectory={count}", "configFile=job.cntk", "command=fit:show")[1].samples_written

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(job, (1, 2))) == [7, 14]
    assert [len(Path(f"{count}/out/shown.z").read_text().splitlines()) for count in (1, 2)] == [7, 14]
    assert Path.cwd() == start


def test_a_private_model_stays_private_when_it_is_trained_again_or_copied():
    write_job(top="dump = [ action = dumpNodes ; outputFile = out/dump ] ; copy = [ action = edit ; editPath = e ]")
    write("e", f'm = LoadModel("{MODEL}") ; SaveModel(m, "out/copy")')
    run()
    for path in MODEL.parent.iterdir():
        path.chmod(0o600)
    run("command=fit:dump:copy", "makeMode=false")
    assert {path.stat().st_mode & 0o777 for path in MODEL.parent.iterdir()} == {0o600}


def test_no_output_hides_an_input_whose_name_has_another_letter_case():
    write_job()
    Path("data.txt").rename("Data.TXT")
    with pytest.raises(CntkError, match="would destroy the job's data file"):
        run("stderr=data.txt")


def test_no_output_replaces_a_model_that_cv_compares():
    write_job(top="compare = [ action = cv ; crossValidationInterval = 1:1:2 ]")
    run()
    before = contents()
    with pytest.raises(CntkError, match="would destroy the job's model"):
        run("command=compare", f"stderr={MODEL}.1")
    assert contents() == before
