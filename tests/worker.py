"""What test_processes.py runs in a fresh interpreter: `worker.py task [address rank]`."""

import json
import os
import sys

import jax
import numpy as np
import pandas as pd

import jaxlik as jl

MODEL = jl.glm("y ~ x + site", "poisson")


def table():
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=900), np.repeat(list("cba"), 300)
    return pd.DataFrame(
        {"x": x, "site": site, "y": rng.poisson(np.exp(x)), "id": np.arange(900) % 40}
    )


def answers(fit):
    clustered = fit.with_cov(cluster="id").se
    return [
        *np.ravel([fit.params, fit.se, clustered]),
        fit.loglik,
        fit.test(["site"], "lr").statistic,
    ]


def refusal(work):
    try:
        work()
    except (jl.Error, ZeroDivisionError) as error:
        return str(error)


def sharded():
    jax.config.update("jax_num_cpu_devices", 3)
    fit, data = MODEL.fit(table(), devices=jax.devices()), table()
    return {
        "used": len({block.header.device for block in fit._solution.problem.source.blocks}),
        "fit": answers(fit),
        "streamed": answers(MODEL.fit(jl.stream([data[:100], data[100:]]), devices=2)),
        "bootstrap": fit.bootstrap(20).estimates.to_numpy().tolist(),
        "many": np.asarray(MODEL.fit_many(data, by="id", devices=3).se).tolist(),
    }


def pooled(address, rank):
    jax.distributed.initialize(
        address,
        2,
        rank := int(rank),
        local_device_ids=[0],
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=20,
        initialization_timeout=60,
    )
    data = table()
    own = data[700:] if rank else data[:700]  # the second has one site
    fit = MODEL.fit(own)
    found = {
        "printed": repr(fit) if rank else "",
        "fit": answers(fit),
        "streamed": answers(MODEL.fit(jl.stream([data] if rank else []))),
        "alone": MODEL.fit(data[rank::3], devices=jax.local_devices()).nobs,
        "many": refusal(lambda: MODEL.fit_many(own, by="id")),
        "many alone": len(MODEL.fit_many(data, by=data.id // 20, devices=jax.local_devices())),
        "by day": MODEL.fit(own.assign(day=pd.to_datetime(own.id, unit="D", utc=True)))
        .with_cov(cluster="day")
        .table()
        .se.tolist(),
        "bad row": refusal(lambda: MODEL.fit(own.assign(x=own.x.where(own.index != 705)))),
        "twice": refusal(lambda: MODEL.fit(data)),
        "callback": refusal(lambda: MODEL.fit(own, callback=lambda _: 1 / (1 - rank))),
        "left behind": refusal(lambda: None if rank else fit.test({"x": 2.0}, "lr")),
        "in step again": MODEL.fit(own).loglik,
        "astray": refusal(lambda: fit.test({"x": 1.0 + rank}, "lr")),
    }
    if rank:
        print(json.dumps(found), flush=True)
    found["death"] = refusal(lambda: MODEL.fit(own, callback=lambda _: rank and os._exit(0)))
    return found


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
    os._exit(0)  # an orderly exit would wait for the process that has died
