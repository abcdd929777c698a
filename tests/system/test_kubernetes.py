"""The manual's Job."""

import pytest
from jobs import ROOT


@pytest.mark.frameworks
def test_the_job_fits_the_schema_and_counts_a_stop_as_no_failure():
    import kubernetes_validate
    import yaml

    text = (ROOT / "examples/job.yaml").read_text()
    assert text in (ROOT / "docs/buckets.md").read_text()
    job = yaml.safe_load(text)
    kubernetes_validate.validate(job, kubernetes_validate.latest_version(), strict=True)
    rule = job["spec"]["podFailurePolicy"]["rules"][0]
    assert (rule["action"], rule["onExitCodes"]["values"]) == ("Ignore", [75])
