load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@tfcompile_py//:tfcompile.bzl", "tf_library")

tf_library(
    name = "scorer",
    config = "@model//:scorer.config.pbtxt",
    cpp_class = "example::Scorer",
    graph = "@model//:scorer.graph.pbtxt",
)

cc_binary(
    name = "score",
    srcs = ["@model//:main.cc"],
    deps = [":scorer"],
)
