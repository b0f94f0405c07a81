import re

import pytest

from cntklite import CntkError
from cntklite.config.audit import audit
from cntklite.config.command_line import parse_command_line
from cntklite.config.options import homes
from cntklite.config.outline import listed_commands, places_in
from cntklite.system.log import Log
from tests.actions.small_job import MODEL, run, write_job
from tests.support import ROOT, write


def audited(*arguments, top=""):
    write_job(top=top)
    root = parse_command_line(["configFile=job.cntk", *arguments], Log()).root
    audit(root, [place for name in listed_commands(root) for place in places_in(root.section(name))], Log())


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("precison=double", "precision"),
        ("drop_out_rate=0.5", "dropoutRate"),
        ("fit=[cvReadr=[file=x]]", "cvReader"),
        ("fit=[SGD=[L2RegWieght=1]]", "L2RegWeight"),
        ("fit=[SGD=[AutoAdjust=[autoAdjustR=x]]]", "autoAdjustLR"),
        ("reader=[labels=[strat=1]]", "start"),
        ("reader=[deserializers=([type=x]:[input=[a=[transforms=([hflipp=true])]]])]", "hflip"),
    ],
)
def test_a_name_one_slip_from_an_option_is_refused_wherever_it_stands(text, meant):
    with pytest.raises(CntkError, match=f"command line: .* Did you mean '{meant}'"):
        audited(text)
    with pytest.raises(CntkError, match=f"job.cntk, line 8: .* Did you mean '{meant}'"):
        audited(top=text)


@pytest.mark.parametrize(
    ("text", "meant"), [("scroe=[epochSize=1]", "score"), ("flie=x", "file"), ("dataDri=x", "dataDir")]
)
def test_so_is_a_slip_from_a_name_of_the_config_on_the_command_line(text, meant):
    with pytest.raises(CntkError, match=f"Did you mean '{meant}'"):
        audited(text, top="dataDir = d")


def test_a_slip_in_the_last_command_costs_no_training():
    write_job(score="evalNodeName = errs")
    with pytest.raises(CntkError, match="Did you mean 'evalNodeNames'"):
        run("command=fit:score")
    assert not MODEL.exists()


@pytest.mark.parametrize(
    "text",
    [
        "maxEpoch=3;fit=[SGD=[maxEpochs=$maxEpoch$]]",
        "modelPath2=x;files=x;dims=3;size=1;date=today;mask=1;myVariable=1",
        "fit=[SGD=[perfTraceLevel=1;numMBsToCUDAProfile=0]]",
        "reader=[inputs=[dim=1]]",
        "layerSize=4;fit=[NDLNetworkBuilder=[networkDescription=sized.ndl]]",
    ],
)
def test_variables_streams_and_cntks_other_options_are_not_slips(text):
    write("sized.ndl", "x = Input($layerSize$)")
    audited(text)
    audited(top=text)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("maxEpochs=5", "fit=[SGD=[maxEpochs=...]]"),
        ("fit=[minibatchSize=5]", "fit=[SGD=[minibatchSize=...]]"),
        ("SGD=[maxEpochs=5]", "fit=[SGD=...]"),
        ("file=new.txt", "reader=[file=...]"),
        ("labelMappingFile=new.txt", "reader=[labels=[labelMappingFile=...]]"),
        ("train=[SGD=[maxEpochs=5]]", "The commands are: fit."),
    ],
)
def test_a_command_line_option_that_nothing_would_see_is_refused(text, remedy):
    with pytest.raises(CntkError, match=re.escape(remedy)):
        audited(text)


def test_an_option_that_one_section_sees_or_that_changes_nothing_is_accepted():
    audited("command=fit:score", "minibatchSize=5")
    audited("maxEpochs=2")
    audited("maxEpochs=5", top="fit = [ SGD = [ maxEpochs = $maxEpochs$ ] ]")
    audited(top="maxEpochs = 5")


def test_an_override_that_only_other_commands_use_is_pointed_out(capsys):
    top = "rows2 = a ; show = [ reader = [ file = $rows2$ ] ]"
    audited("command=show", "rows2=b", top=top)
    assert not capsys.readouterr().err
    audited("rows2=b", top=top)
    assert "'rows2' has no effect" in capsys.readouterr().err
    audited("outputNodeNames=z")
    assert "'outputNodeNames' has no effect" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["fit=[SGD=[autoAdjustLR=searchBeforeEpoch]]", "autoAdjustLR=searchBeforeEpoch"])
def test_an_option_outside_its_section_is_not_read_and_its_place_is_named(text, capsys):
    write_job()
    assert run(text)[0].figures == run("modelPath=plain")[0].figures
    assert "'autoAdjustLR' is not used here. It belongs in the AutoAdjust section of SGD." in capsys.readouterr().err


def test_the_table_has_every_option_that_a_job_reads():
    accessors = "has|has_own|text|path|boolean|integer|number|choice|texts|integers|numbers|section|ignore"
    look_up = re.compile(rf'(?:config|section|root|builder)\.(?:{accessors})\(\s*"(\w+)"')
    folders = ("actions", "training", "readers", "writers", "builders/simple")
    sources = [path for folder in folders for path in (ROOT / "cntklite" / folder).rglob("*.py")]
    keys = {key for path in sources if path.parent.name != "api" for key in look_up.findall(path.read_text())}
    assert len(keys) > 100
    assert {key for key in keys if not homes(key)} <= {"train"}  # the default command's name


@pytest.mark.parametrize(
    ("text", "remedy"), [("fit.SGD.maxEpochs=5", "fit=[SGD=[maxEpochs=...]]"), ("reader.file=x", "reader=[file=...]")]
)
def test_a_dot_does_not_lead_into_a_section(text, remedy):
    with pytest.raises(CntkError, match=re.escape(remedy)):
        audited(text)
    audited("my.note=x", "reader=[x.dim=[dim=1]]")


def test_a_precision_in_a_command_is_pointed_out_if_it_differs(capsys):
    audited("fit=[precision=float]")
    assert not capsys.readouterr().err
    audited("fit=[precision=double]")
    assert "'fit' computes in float. It belongs in the top level." in capsys.readouterr().err
