"""Build TF1 graphs for tests."""

from contextlib import contextmanager

from google.protobuf import text_format

from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

v1 = tf.compat.v1


@contextmanager
def tf1_graph():
    """Make a new graph the default, with Switch and Merge for control flow."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        v1.enable_control_flow_v2()


def graph_of(build):
    with tf1_graph() as graph:
        build()
    return graph.as_graph_def()


def parse_graph(text):
    return text_format.Parse(text, v1.GraphDef())


def node(name, op, *inputs, **attrs):
    """Write a node as text. An attribute is the text of its value, or a type's name."""
    fields = [f'name: "{name}"', f'op: "{op}"', *(f'input: "{tensor}"' for tensor in inputs)]
    for key, value in attrs.items():
        fields.append(f'attr {{ key: "{key}" value {{ {"type: " * value.startswith("DT_")}{value} }} }}')
    return f"node {{ {' '.join(fields)} }}\n"
