"""Generates a client from the .proto files, runs a job of three differences, and prints every reply.

Usage: ROWCALL_TOKEN=... client.py HOST:PORT SOURCE_URL TARGET_URL
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2
from grpc_status import rpc_status

sys.path.append(str(Path(__file__).parents[2] / "proto"))
jobs, job_services = grpc.protos_and_services("rowcall/v1/jobs.proto")
databases, database_services = grpc.protos_and_services("rowcall/v1/databases.proto")
TOKEN = [("authorization", f"Bearer {os.environ['ROWCALL_TOKEN']}")]


def call(method: Callable[..., Message], request: Message) -> Message:
    reply = method(request, metadata=TOKEN)
    print(reply)
    return reply


def refusal(method: Callable[..., Message], request: Message) -> tuple[grpc.StatusCode, dict[str, Message]]:
    try:
        call(method, request)
    except grpc.RpcError as error:
        status = rpc_status.from_call(error)
        print(status)
        details = {}
        for packed in status.details:
            name = packed.TypeName().removeprefix("google.rpc.")
            details[name] = getattr(error_details_pb2, name).FromString(packed.value)
        return error.code(), details
    raise AssertionError("the call was not refused")


def main(address: str, source: str, target: str) -> None:
    channel = grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)])
    client, registry = job_services.JobsStub(channel), database_services.DatabasesStub(channel)

    call(registry.AddDatabase, databases.AddDatabaseRequest(name="main", settings={"url": source}))
    call(registry.TestDatabase, databases.TestDatabaseRequest(database={"name": "main"}))
    call(registry.ListDatabases, databases.ListDatabasesRequest())

    sides = [{"name": "main"}, {"label": "replica", "url": target}]
    job = call(client.SubmitJob, jobs.SubmitJobRequest(databases=sides, compare={})).job
    events = list(client.WatchJob(jobs.WatchJobRequest(job=job, shards=True), metadata=TOKEN))
    print(events)
    assert events[-1].status.state == jobs.JOB_STATE_FINISHED
    assert call(client.GetReport, jobs.GetReportRequest(job=job)).verdict == jobs.VERDICT_DIFFERENT
    page = call(client.ListDifferences, jobs.ListDifferencesRequest(job=job))
    assert sum(len(group.differences) for group in page.groups) == 3
    call(client.GetJob, jobs.GetJobRequest(job=job))
    call(client.ListJobs, jobs.ListJobsRequest())

    code, details = refusal(client.SubmitJob, jobs.SubmitJobRequest(databases=sides))
    assert code == grpc.StatusCode.INVALID_ARGUMENT
    assert details["BadRequest"].field_violations[0].field == "compare"
    wrong = {"url": target.replace("@", "-wrong@")}
    code, details = refusal(registry.TestDatabase, databases.TestDatabaseRequest(database=wrong))
    assert (details["ErrorInfo"].reason, details["ErrorInfo"].metadata["sqlstate"]) == ("LOGIN", "28P01")
    assert "RetryInfo" not in details


if __name__ == "__main__":
    main(*sys.argv[1:])
