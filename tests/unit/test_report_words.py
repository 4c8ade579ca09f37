"""What the reports say, on results that are written out."""

import html as entities
import re
from dataclasses import replace

import pytest
from support.made_results import case, on_targets, pipeline_result, result

from parity.records.fidelity import Fidelity, Likeness
from parity.records.results import Culprit, Finding, OutputDiff, Replay, WayOut
from parity.report import html, junit, markdown, terminal, wording


def read(page):
    """The text of some HTML."""
    return " ".join(entities.unescape(re.sub(r"<[^>]*>", "", page)).split())


def verdict_box(found):
    return read(html.render_body(found).partition("</section>")[0])


def with_target(one, **fields):
    return replace(one, targets=(replace(one.targets[0], **fields),))


def test_each_culprit_is_put_on_its_own_targets():
    web, jsep, jspi = (case("mismatch", spec=spec, culprits=["a"]) for spec in ("web", "web:jsep", "web:jspi"))
    found = result(on_targets(web, jsep, jspi, case("mismatch", spec="native", culprits=["b", "c"])))
    said = "Add 'a' gives wrong values on web, web:jsep and web:jspi. "
    said += "Add 'b' and Add 'c' give wrong values on native."
    assert said in verdict_box(found)
    assert said in markdown.render(found)


def test_a_target_that_fails_with_no_culprit_is_not_hidden_behind_one_that_has_one():
    found = result(on_targets(case("mismatch", culprits=["a"]), case("error", spec="native", cause="crash")))
    assert "crash on native: It was crash. Add 'a' gives wrong values on web." in verdict_box(found)


def test_each_next_step_says_which_target_it_is_for():
    web = with_target(case("error"), findings=(Finding("device-lost", "error", "Lost.", "Reload the page."),))
    cure = Finding("way-out", "info", "Optimisation at basic cures it.", "options.level = BASIC")
    box = verdict_box(
        result(
            on_targets(
                web, with_target(case("mismatch", spec="native"), findings=(cure,), way_out=WayOut(opt_level="basic"))
            )
        )
    )
    assert (
        "On native: Lower graph optimisation, with this session option. Tried: it passes.options.level = BASIC" in box
    )
    assert "On web: Reload the page." in box


def test_a_pipeline_is_headed_by_its_first_wrong_stage_and_not_by_the_error_that_follows():
    found = pipeline_result()
    said = "The first stage to fail is 'encoder', at step 2. Add 'wrong' gives wrong values on web."
    assert found.verdict == "error"
    assert said in verdict_box(found)
    assert said in terminal.plain_text(found).splitlines()[1]
    stages = read(html.render_body(found).partition('aria-label="Stages"')[2].partition("</table>")[0])
    assert re.search(
        r"encoder.*mismatch at step 2 .*match .*decoder.*error at step 1 .*match .*end to end.*error", stages
    )


def test_a_culprit_is_shown_with_the_nodes_around_it_and_a_subgraph_with_its_own():
    inner = replace(case("mismatch"), culprits=(Culprit("web@1", "n", "Add", within=("if", "loop")),))
    for render in (terminal.plain_text, verdict_box, junit.render, markdown.render):
        assert "Add 'n' inside 'loop' inside 'if'" in render(result(inner))
    together = result(with_target(case("mismatch"), replay=Replay(9, subgraph=("cast", "div"))))
    assert "'cast' and 'div' give wrong values together on web" in terminal.plain_text(together)
    assert "fail together (web): 'cast', 'div'" in terminal.plain_text(together, verbose=True)
    assert re.search("Nodes that fail together.*'cast'.*'div'", read(html.render_body(together)))


def test_no_target_is_blamed_for_the_models_own_fault():
    invalid = result(case("error", cause="invalid-model"))
    assert terminal.plain_text(invalid).startswith("ERROR  model: the model is not valid ONNX")
    fidelity = Fidelity("model.onnx", 0.5, (Likeness("logits", 0.5, 0.25, 8, True, 6.0),), {"web": 0.49})
    export = result(on_targets(case(fidelity=fidelity), case("mismatch", spec="export", cause="unfaithful")))
    for text in (" ".join(terminal.plain_text(export, verbose=True).split()), read(html.render_body(export))):
        assert "export is not faithful to its original" in text
        assert re.search(r"logits ?0.5000 ?25.0% of 8 rows ?6.00.*0.4900 on web", text)


@pytest.mark.parametrize(
    ("value", "text"), [(2940.2, "2,940"), (999.7, "1,000"), (99.99, "100"), (0.705, "0.705"), (3e-5, "3.0e-05")]
)
def test_numbers_are_written_as_people_write_them(value, text):
    assert wording.number(value) == text


def test_the_error_is_explained_where_it_is_shown():
    found = result(with_target(case("rounding"), outputs=(OutputDiff("y", "rounding", 0.002),)))
    assert wording.ERROR_MEANS in " ".join(terminal.plain_text(found, verbose=True).split())
    assert wording.ERROR_MEANS in read(html.render_body(found))


def test_commands_are_code_and_urls_are_links_but_a_name_stays_as_it_is():
    url = "https://example.org/issues/1?a=b&c=d"
    message = f"Node 'a`b`c' fails, as `parity doctor` shows: {url}."
    one = with_target(case("error"), findings=(Finding("crash", "error", message),))
    found = replace(result(one, case(name="other")), notes=(message,))
    page = html.render_body(found)
    assert "`parity" not in page
    assert read(page).count("'a`b`c' fails, as parity doctor shows") == 4
    assert page.count(f'href="{entities.escape(url)}"') == 4
    assert rf"- Node 'a\`b\`c' fails, as `parity doctor` shows: <{url}>." in markdown.render(found)


def test_long_evidence_is_cut_between_words():
    url = "http://127.0.0.1:8000/models/model.onnx"
    one = with_target(case("error"), findings=(Finding("crash", "error", "It broke.", evidence=(f"{url} " * 30,)),))
    for verbose in (False, True):
        shown = (line for line in terminal.plain_text(result(one), verbose=verbose).splitlines() if "/" in line)
        assert set(" ".join(shown).split()) == {url, "..."}
