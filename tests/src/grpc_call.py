"""Calls one method of a gRPC server whose schema is known only through reflection, and prints each reply as JSON.

Usage: grpc_call.py [--timeout SECONDS] [--ca FILE] ADDRESS list|SERVICE/METHOD [JSON]

`list` prints the names of the services. With --ca the connection uses TLS, with no client certificate. A call that
fails prints the name of its status code and exits with 1.
"""

import argparse
import sys
from pathlib import Path

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase


def connect(address: str, ca: Path | None) -> grpc.Channel:
    options: list[tuple[str, int | str]] = [("grpc.enable_http_proxy", 0)]
    if ca:
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(ca.read_bytes()), options)
    return grpc.insecure_channel(address, options)


def call(channel: grpc.Channel, name: str, request_json: str, timeout: float) -> None:
    database = ProtoReflectionDescriptorDatabase(channel)
    if name == "list":
        print("\n".join(database.get_services()))
        return
    service, method_name = name.split("/")
    method = descriptor_pool.DescriptorPool(database).FindServiceByName(service).methods_by_name[method_name]
    request_type = message_factory.GetMessageClass(method.input_type)
    reply_type = message_factory.GetMessageClass(method.output_type)
    # On the wire, a single reply is a stream of one.
    invoke = channel.unary_stream(f"/{name}", request_type.SerializeToString, reply_type.FromString)
    for reply in invoke(json_format.Parse(request_json, request_type()), timeout=timeout):
        print(json_format.MessageToJson(reply))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--ca", type=Path)
    parser.add_argument("address")
    parser.add_argument("method")
    parser.add_argument("request", nargs="?", default="{}")
    arguments = parser.parse_args()
    with connect(arguments.address, arguments.ca) as channel:
        try:
            call(channel, arguments.method, arguments.request, arguments.timeout)
        except grpc.RpcError as error:
            sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
