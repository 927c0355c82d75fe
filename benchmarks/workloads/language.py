"""Models of text and speech."""

import importlib
from types import ModuleType

import torch

from benchmarks.setting import Setting
from benchmarks.workloads.steps import Step, training


def _transformers() -> ModuleType:
    transformers = importlib.import_module("transformers")
    transformers.logging.set_verbosity_error()
    return transformers


def _predicting(model: torch.nn.Module, tokens: torch.Tensor) -> Step:
    return training(model, lambda: model(tokens, labels=tokens, use_cache=False).loss)


def gpt2(at: Setting) -> Step:
    """GPT-2 medium, training on 4 x 1024 tokens."""
    library = _transformers()
    config = library.GPT2Config(
        n_embd=at.size(1024, 64), n_layer=at.size(24, 2), n_head=16, vocab_size=at.size(50257, 512)
    )
    with at.device:
        model = library.GPT2LMHeadModel(config)
    return _predicting(model, at.labels(at.size(4, 1), at.size(1024, 32)))


def _llama(at: Setting) -> torch.nn.Module:
    """Llama 3.2 1B, with Llama 2's vocabulary."""
    library = _transformers()
    config = library.LlamaConfig(
        hidden_size=at.size(2048, 128),
        intermediate_size=at.size(8192, 256),
        num_hidden_layers=at.size(16, 2),
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=at.size(32000, 512),
        max_position_embeddings=4096,
    )
    with at.device:
        return library.LlamaForCausalLM(config)


def llama(at: Setting, checkpoints: bool = False) -> Step:
    """Llama 1B, training on 4096 tokens."""
    model = _llama(at)
    if checkpoints:
        model.gradient_checkpointing_enable()
    return _predicting(model, at.labels(1, at.size(4096, 32)))


def generate(at: Setting, batch: int) -> Step:
    """Llama 1B adds 16 tokens to 64."""
    model, prompt, count = _llama(at).eval(), at.labels(batch, at.size(64, 8)), at.size(16, 2)
    options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False, "pad_token_id": 0}
    return lambda: model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)


def whisper(at: Setting) -> Step:
    """Whisper small's encoder, on 8 clips."""
    library, width = _transformers(), at.size(768, 48)
    heads = {"encoder_attention_heads": 12, "decoder_attention_heads": 12}
    config = library.WhisperConfig(
        d_model=width, encoder_layers=at.size(12, 1), encoder_ffn_dim=4 * width, decoder_layers=1, **heads
    )
    with at.device:
        model = library.WhisperModel(config).encoder.eval()
    clips = at.normal(at.size(8, 1), 80, 3000)

    def step() -> torch.Tensor:
        with torch.no_grad():
            return model(clips).last_hidden_state

    return step


def lstm(at: Setting) -> Step:
    width = at.size(1024, 32)
    model, x = torch.nn.LSTM(width, width, 3, device=at.device), at.normal(at.size(128, 8), at.size(128, 4), width)
    return training(model, lambda: model(x)[0].square().mean())
