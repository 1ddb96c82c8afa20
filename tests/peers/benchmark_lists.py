"""The names of the benchmark's models, by the table that each is in."""

SIX = ["minilm", "resnet18", "squeezenet1_1", "mobilenet_v2", "googlenet", "inception_v3"]
NETWORKS = ["resnet50", "efficientnet_b0", "convnext_tiny", "vit_small", "bert_base", "resnext50"]
LARGE_INPUTS = ["minilm_512", "whisper_encoder", "resnet18_batch_16", "minilm_batch_16"]

LISTS = {
    "float32": [*SIX, *NETWORKS, *LARGE_INPUTS],
    "quantised": ["minilm_int8", "resnet18_qdq", "mobilenet_v2_qdq"],
}
