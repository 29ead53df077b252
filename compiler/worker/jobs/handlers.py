"""The function that does each job. It takes the model, progress, settings and the job's fields."""

from collections.abc import Callable
from typing import Any

from compiler.protocol import requests
from compiler.worker.jobs import build, engine_layers, lower, package, verify, versions
from compiler.worker.jobs.bisect import batches, node_errors, reproducer, trial
from compiler.worker.jobs.profile import job as profile
from compiler.worker.jobs.scaffold.job import scaffold

HANDLERS: dict[type[requests.Job[Any]], Callable[..., Any]] = {
    requests.Lower: lower.lower,
    requests.CheckBatches: lower.check_batches,
    requests.Split: lower.split,
    requests.DryRunScript: lower.dry_run_script,
    requests.StampImports: lower.stamp_imports,
    requests.ShowNetwork: build.network,
    requests.ShowEngine: engine_layers.fused_graph,
    requests.Build: build.build,
    requests.SavePackage: package.save_package,
    requests.Verify: verify.verify,
    requests.VerifyBuilt: verify.verify_built,
    requests.EngineKeys: versions.engine_keys,
    requests.CompareOutputs: versions.compare_outputs,
    requests.Scaffold: scaffold,
    requests.PickBatch: batches.pick_batch,
    requests.MeasureProfile: profile.profile,
    requests.TimeCompiled: profile.time_compiled,
    requests.RunProbe: trial.probe,
    requests.MeasureNodeErrors: node_errors.measure,
    requests.ExportCut: reproducer.export_cut,
}
