"""Every private name of PyTorch that ape uses. A release may drop any, and a test keeps them out of other files.

Importing this file imports no PyTorch. `of_torch.private` is the one instance of `PrivateNames`.
"""

import contextlib
import ctypes
import functools
import importlib
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from typing import Any, ClassVar, NoReturn, TypeVar

from ape.errors import UnavailableError

_F = TypeVar("_F", bound=Callable[..., Any])

_OWNER = "ape"  # where PyTorch says that ape's kernels were registered
_WAY_OUT = "Upgrade ape, or install a release that its README lists."

DYNAMO = "torch._dynamo"  # in `sys.modules` once anything may be compiled
SWITCHED_OFF = "_disabled_torch"  # how the name of a subclass's hook begins, if it does nothing


def never_inlined(function: _F) -> _F:
    """Make a call of the function a graph break, without importing PyTorch."""
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    return function


@functools.cache
def hide_from_dynamo(function: _F) -> tuple[Callable[[], object], _F]:
    """Return a quick test of whether Dynamo may be watching, and the function hidden from it.

    NumPy's callers come here too, with any release. Before 2.10, PyTorch's own test may drop a reference to None.
    """
    library = sys.modules["torch"]
    is_safe = library.__version__ >= "2.10"
    test = getattr(library._C._dynamo.eval_frame, "get_eval_frame_callback", None) if is_safe else None
    return test or (lambda: True), sys.modules[DYNAMO].disable(function)


class _Missing:
    """A stand-in for a name that the release lacks. Any use of it raises."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise UnavailableError(self.message)

    __getattr__ = __call__


class PrivateNames:
    """PyTorch's private names, all looked up at once. `require` raises if one was not there."""

    def __init__(self) -> None:
        self._torch = importlib.import_module("torch")
        self._missing: list[_Missing] = []
        self._find_for_tensors()
        self._find_for_dispatch()
        self._find_for_autograd()
        self._find_for_backends()
        self._find_operators()

    def _find_for_tensors(self) -> None:
        find = self._find
        self.is_zero_tensor = find("Tensor._is_zerotensor")
        self.base_of = find("Tensor._base.__get__")  # None, unless the tensor is a view
        self.suggest_memory_format = find("_prims_common.suggest_memory_format")
        self.TensorGuards = find("_C._dynamo.guards.TensorGuards")
        find("_C._disabled_torch_function_impl")
        if self._torch.backends.cuda.is_built():  # the public forms use the dispatcher, or build a Stream object
            self.raw_stream, self.current_device = find("_C._cuda_getCurrentRawStream"), find("_C._cuda_getDevice")
            self.empty_on_the_gpu = find("_C._dynamo.guards._empty_strided_cuda")

    def _find_for_dispatch(self) -> None:
        find = self._find
        self.DispatchKey = find("_C.DispatchKey", "BackendSelect", "Python")
        self.DispatchKeySet = find("_C.DispatchKeySet", "raw_repr", "remove", "highestPriorityTypeId")
        self.get_kernel, self._new_library = find("library.get_kernel"), find("_C._dispatch_library")
        self._has_kernel = find("_C._dispatch_has_kernel_for_dispatch_key")
        self.dispatch_keys = find("_C._dispatch_keys")
        self.BelowAutograd = find("_C._AutoDispatchBelowADInplaceOrView")
        self._after_autograd = find("_C._after_autograd_keyset")
        find("ops.aten.mm.default", "_dispatch_cache", "_schema", "decompose")

        self.is_jit_tracing = find("_C._is_tracing")
        self.is_profiling = find("autograd._profiler_enabled")
        self.are_function_hooks_on = find("_C._is_torch_function_enabled")
        self.count_dispatch_modes = find("_C._len_torch_dispatch_stack")
        self.count_function_modes = find("_C._len_torch_function_stack")
        self.function_modes = find("overrides._get_current_function_mode_stack")
        self.DispatchMode = find("utils._python_dispatch.TorchDispatchMode")
        self._ModeKey = find("_C._TorchDispatchModeKey", "PROXY", "FAKE")
        self._mode, self._early_mode = find("_C._get_dispatch_mode"), find("_ops._get_dispatch_mode_pre_dispatch")

        self.HigherOrderOperator = find("_ops.HigherOrderOperator")
        self._frames = find(
            "_C._dynamo.eval_frame", "set_code_exec_strategy", "_FrameExecStrategy", "_FrameAction.SKIP"
        )

    def _find_for_autograd(self) -> None:
        find = self._find
        self.graph_task = find("_C._current_graph_task_id")  # -1 outside a backward pass
        self.running_node = find("_C._current_autograd_node")
        self.nodes_of_the_task = find("_C._current_graph_task_execution_order")
        self.next_node_number = find("_C._autograd._get_sequence_nr")
        find("_C._FunctionBase._sequence_nr")
        self.at_the_end_of_the_pass = find("autograd.Variable._execution_engine.queue_callback")
        self.saved_tensor_hooks = functools.partial(find("_C._autograd._top_saved_tensors_default_hooks"), True)
        self.is_forward_grad_enabled = find("_C._is_fwd_grad_enabled")
        self.forward_grad_enabled = find("autograd.forward_ad._set_fwd_grad_enabled")
        self._forward_ad = find("autograd.forward_ad", "_current_level")
        self.are_transforms_active = find("_C._are_functorch_transforms_active")
        self.is_batched = find("_C._functorch.is_legacy_batchedtensor")  # what `is_grads_batched` makes
        self.FunctionNode = find("autograd.function.BackwardCFunction")  # the type of a custom function's `ctx`
        self.COMPILED_NODE = "CompiledFunctionBackward"  # the name of that type for a compiled graph
        self.SCRIPTS = [x for name in ("ScriptFunction", "ScriptMethod") if (x := getattr(self._torch, name, None))]

        self.CheckpointFrame, self.RECOMPUTE = find("utils.checkpoint._CheckpointFrame"), "recompute_fn"
        if not self._missing and self.RECOMPUTE not in inspect.signature(self.CheckpointFrame).parameters:
            self._lacks(f"utils.checkpoint._CheckpointFrame.{self.RECOMPUTE}")

    def _find_for_backends(self) -> None:
        find = self._find
        self.fp32_precision = find("_C._get_fp32_precision_getter")  # the public properties take several times as long
        self.is_cudnn_enabled, self.is_mkldnn_enabled = find("_C._get_cudnn_enabled"), find("_C._get_mkldnn_enabled")
        self.flatten_rnn_weights = find("_cudnn_rnn_flatten_weight")
        self.convolution_backend = find("_C._select_conv_backend")
        self.convolution_format = find("_C._conv_determine_backend_memory_format")
        self.attention_backend = find("_fused_sdp_choice")
        self.is_efficient_attention_enabled = find("_C._get_mem_efficient_sdp_enabled")
        self.is_math_attention_enabled = find("_C._get_math_sdp_enabled")
        self.is_flash_attention_enabled = find("_C._get_flash_sdp_enabled")

    def _find_operators(self) -> None:
        def operator(name: str) -> str:
            self._find(f"ops.aten.{name}")
            return name

        self.ADDMM_ACTIVATION = operator("_addmm_activation")
        self.GROUPED_MM = operator("_grouped_mm")
        self.FUSED_LAYERS = operator("_transformer_encoder_layer_fwd"), operator("_native_multi_head_attention")
        self.CONVOLUTION = operator("_convolution")
        self.CHOLESKY_SOLVE = operator("_cholesky_solve_helper")
        self.SVD = operator("_linalg_svd")
        self.CUDNN_RNN, self.CUDNN_RNN_BACKWARD = operator("_cudnn_rnn"), operator("_cudnn_rnn_backward")
        self.EFFICIENT_ATTENTION = operator("_scaled_dot_product_efficient_attention")
        self.EFFICIENT_ATTENTION_BACKWARD = operator("_scaled_dot_product_efficient_attention_backward")
        solvers = "_linalg_solve_ex", "_linalg_det", "_linalg_slogdet", self.SVD, "_linalg_eigh"
        others = self.GROUPED_MM, self.ADDMM_ACTIVATION, "_trilinear", "_sparse_addmm"
        distances = "_euclidean_dist", "_cdist_backward", "_pdist_backward"
        self.WITH_PRODUCTS = tuple(map(operator, (*solvers, *others, *distances)))  # they or their derivatives multiply

    def _find(self, path: str, *members: str) -> Any:
        """Return `torch.<path>`, if it is there and has all these members."""
        for name in (*(f"{path}.{member}" for member in members), path):
            try:
                found = functools.reduce(getattr, name.split("."), self._torch)
            except AttributeError:
                return self._lacks(name)
        return found

    def _lacks(self, path: str) -> _Missing:
        release = self._torch.__version__
        self._missing.append(_Missing(f"PyTorch {release} has no torch.{path}, which ape needs. {_WAY_OUT}"))
        return self._missing[-1]

    def require(self) -> None:
        if self._missing:
            self._missing[0]()

    @functools.cached_property
    def _compiled_autograd(self) -> Any:
        return self._find("_dynamo.compiled_autograd", "in_compiled_autograd_region")

    @functools.cached_property
    def shown_to_modes(self) -> Any:
        """The function that returns the set of PyTorch's functions whose calls Dynamo hands to a function mode."""
        return self._find("_dynamo.variables.torch.get_overridable_functions")

    @functools.cached_property
    def _tf32_guard(self) -> tuple[Callable[..., object], Callable[..., object]]:
        """The constructor and the destructor of a C++ class with no binding, by the names that GCC and Clang give."""
        library = ctypes.PyDLL(self._torch._C.__file__)
        try:
            return library["_ZN2at11NoTF32GuardC1Ev"], library["_ZN2at11NoTF32GuardD1Ev"]
        except AttributeError:
            raise UnavailableError(
                f"ape cannot find at::NoTF32Guard in PyTorch {self._torch.__version__}, and needs it to keep TF32 out "
                'of a solver in a `precision` block. Set torch.backends.cuda.matmul.fp32_precision to "ieee".'
            ) from None

    def require_for_precision(self) -> None:
        """Check the names that only `precision` needs too. That imports the compiler, which takes seconds."""
        self._compiled_autograd, self.shown_to_modes  # noqa: B018
        self.require()

    @contextlib.contextmanager
    def cublas_without_tf32(self) -> Iterator[None]:
        """Make this thread's cuBLAS handle ignore the flag for TF32."""
        construct, destroy = self._tf32_guard
        guard = ctypes.create_string_buffer(64)  # it holds one bool
        construct(guard)
        try:
            yield
        finally:
            destroy(guard)

    def is_in_compiled_autograd(self) -> bool:
        return bool(self._compiled_autograd.in_compiled_autograd_region)

    def is_in_forward_mode(self) -> bool:
        return self._forward_ad._current_level >= 0  # type: ignore[no-any-return]

    def has_a_tracing_mode(self) -> bool:
        """Whether a dispatch mode records operators, or fakes them."""
        keys = self._ModeKey
        return any(x is not None for x in (self._mode(keys.PROXY), self._mode(keys.FAKE), self._early_mode(keys.PROXY)))

    def is_awaited(self, x: Any) -> bool:
        """Whether the tensor is the result of a collective that may still be running."""
        collectives = sys.modules.get("torch.distributed._functional_collectives")
        return type(x) is getattr(collectives, "AsyncCollectiveTensor", None)

    def idle_test(self, backend: Any) -> Callable[[Any], bool]:
        """Return a test, on a call's keys, that only autograd's reverse mode lies between it and this backend."""
        leads_to_the_backend: dict[int, bool] = {}
        forward_ad = self._forward_ad

        def is_idle(keys: Any) -> bool:
            if (is_plain := leads_to_the_backend.get(bits := keys.raw_repr())) is None:
                below = (keys & self._after_autograd).remove(self.DispatchKey.BackendSelect)
                is_plain = leads_to_the_backend[bits] = below.highestPriorityTypeId() == backend
            return is_plain and forward_ad._current_level < 0

        return is_idle

    def number_of(self, node: Any) -> int:
        return int(node._sequence_nr())

    def schema_of(self, operator: Any) -> str:
        return str(operator._schema)

    def is_composite(self, operator: Any) -> bool:
        return operator.namespace == "aten" and bool(self._has_kernel(operator.name(), "CompositeImplicitAutograd"))

    def wraps_other_tensors(self, kind: type) -> bool:
        return hasattr(kind, "__tensor_flatten__")

    def has_kernel(self, name: str, key: str) -> bool:
        try:
            self.get_kernel(f"aten::{name}", key)
        except (AttributeError, RuntimeError):  # this release or this backend has no such operator
            return False
        return True

    def register(self, name: str, key: str, kernel: Callable[..., Any], with_keys: bool) -> Any:
        """Return a library, whose `reset` removes the kernel. The public class would refuse a later library's."""
        library = self._new_library("IMPL", "aten", "", _OWNER, 0)
        library.impl(name, key, kernel, with_keys)
        return library

    def is_registered_by_ape(self, kernel: object) -> bool:
        return f"registered at {_OWNER}:" in repr(kernel)

    def is_built_in(self, kernel: object) -> bool:
        """Whether a kernel is one of those that PyTorch generates, which are never removed."""
        return any(folder in repr(kernel) for folder in ("/aten/src/ATen/", "/torch/csrc/autograd/"))

    def says_removed(self, error: RuntimeError) -> bool:
        return str(error).startswith("SafeKernelFunction has been invalidated")

    def forget_dispatch(self, name: str) -> None:
        """Clear the compiler's record of an operator's kernels. With a stale record it would trace no gradient."""
        operator, _, overload = name.partition(".")
        if found := getattr(getattr(self._torch.ops.aten, operator, None), overload or "default", None):
            found._dispatch_cache.clear()

    def unseen_by_dynamo(self, function: _F) -> _F:
        """Keep Dynamo from compiling the function, and all that it calls, as frames of their own. It costs no time."""
        if not self._missing:  # or else `require` keeps it from running
            skip = self._frames._FrameAction.SKIP
            self._frames.set_code_exec_strategy(function.__code__, self._frames._FrameExecStrategy(skip, skip))
        return function


class GateNames:
    """The symbols that the gate calls, as `native/src/gate_torch.h` declares them.

    Construction raises if one is missing. The C++ ones go by the names that GCC and Clang give, which spell out the
    arguments' types.
    """

    _STABLE_ABI = 2 << 56 | 10 << 48  # the release whose conventions the kernels follow
    # No tensor has these dispatch keys.
    _SPARE_KEYS: ClassVar = {"CPU": "TESTING_ONLY_GenericWrapper", "CUDA": "TESTING_ONLY_GenericMode"}
    _OF_A_STRING = "ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

    # By operator, in the order of `gate.c`: its own kernel, where {} is the backend's namespace, and its `redispatch`.
    OPERATORS: ClassVar = {
        "_convolution": (
            "_ZN2at25compositeexplicitautograd12_convolutionERKNS_6TensorES3_RKSt8optionalIS1_EN3c108ArrayRefIlEE"
            "SA_SA_bSA_lbbbb",
            "_ZN2at4_ops12_convolution10redispatchEN3c1014DispatchKeySetERKNS_6TensorES6_RKSt8optionalIS4_E"
            "NS2_8ArrayRefINS2_6SymIntEEESD_SD_bSD_SC_bbbb",
        ),
        "convolution_backward": (
            "_ZN2at25compositeexplicitautograd20convolution_backwardERKNS_6TensorES3_S3_N3c1016OptionalArrayRefIlEE"
            "NS4_8ArrayRefIlEES8_S8_bS8_lSt5arrayIbLm3EE",
            "_ZN2at4_ops20convolution_backward10redispatchEN3c1014DispatchKeySetERKNS_6TensorES6_S6_"
            "NS2_16OptionalArrayRefINS2_6SymIntEEENS2_8ArrayRefIS8_EESB_SB_bSB_S8_St5arrayIbLm3EE",
        ),
        "mm": ("_ZN2at{}2mmERKNS_6TensorES3_", "_ZN2at4_ops2mm10redispatchEN3c1014DispatchKeySetERKNS_6TensorES6_"),
        "mm.out": (
            "_ZN2at{}7mm_outfERKNS_6TensorES3_RS1_",
            "_ZN2at4_ops6mm_out10redispatchEN3c1014DispatchKeySetERKNS_6TensorES6_RS4_",
        ),
        "bmm": ("_ZN2at{}3bmmERKNS_6TensorES3_", "_ZN2at4_ops3bmm10redispatchEN3c1014DispatchKeySetERKNS_6TensorES6_"),
        "bmm.out": (
            "_ZN2at{}8bmm_outfERKNS_6TensorES3_RS1_",
            "_ZN2at4_ops7bmm_out10redispatchEN3c1014DispatchKeySetERKNS_6TensorES6_RS4_",
        ),
    }

    def __init__(self, backends: Sequence[str], dtypes: Sequence[str]) -> None:
        self._torch = torch = importlib.import_module("torch")
        self._libraries = ctypes.CDLL(None), ctypes.CDLL(torch._C.__file__)  # in the order that the loader searches
        self._new_library = self._function("aoti_torch_library_init_impl", c_int, *[c_char_p] * 3, c_int, c_void_p)
        self._implement = self._function("torch_library_impl", c_int, c_void_p, c_char_p, c_void_p, c_uint64)
        self.unregister = self._function("aoti_torch_delete_library_object", c_int, c_void_p)
        self._owner = _OWNER.encode()  # PyTorch keeps its address
        self.types = sum(1 << self._function(f"aoti_torch_dtype_{name}", c_int)() for name in dtypes)
        self._spare_keys = {backend: self._spare_key(backend) for backend in backends}
        self.routes = {(name, backend): self._route(name, backend) for name in self.OPERATORS for backend in backends}
        self.table = self._table()

    def _table(self) -> list[int]:
        names = [
            *(f"aoti_torch_get_{what}" for what in ("dtype", "device_index", "dim", "sizes", "strides")),
            *("aoti_torch_assign_tensors", "aoti_torch_delete_tensor_object"),
            *("torch_list_size", "torch_list_get_item", "torch_delete_list"),
            "torch_delete_stable_ivalue" if hasattr(self._libraries[1], "torch_delete_stable_ivalue") else "_ZdlPv",
            "_ZN3c106detail14torchCheckFailEPKcS2_jS2_",
            "_ZNK2at7Context16float32PrecisionENS_14Float32BackendENS_9Float32OpE",
            *("_ZNK2at7Context16userEnabledCuDNNEv", "_ZNK2at7Context17userEnabledMkldnnEv"),
            *("__gcc_personality_v0", "_Unwind_Resume"),
        ]
        functions, undefined = list(map(self._address, names)), c_void_p()
        self._check(self._function("aoti_torch_new_uninitialized_tensor", c_int, c_void_p)(ctypes.byref(undefined)))
        return [*functions, self._function("_ZN2at13globalContextEv", c_void_p)(), undefined.value or 0]

    def _spare_key(self, backend: str) -> Any:
        try:
            return self._torch._C._dispatch_key_parse(self._SPARE_KEYS[backend])
        except (AttributeError, RuntimeError):
            self._lacks(f"dispatch key {self._SPARE_KEYS[backend]}")

    def _route(self, name: str, backend: str) -> list[int]:
        own, redispatch = self.OPERATORS[name]
        return [
            self._address(own.format(f"{len(backend)}{backend.lower()}")),
            self._address(redispatch),
            self._torch._C.DispatchKeySet(self._spare_keys[backend]).raw_repr(),
            self._parsed("_ZN2at11str2backend", b"cuda" if backend == "CUDA" else b"mkldnn"),
            self._parsed("_ZN2at6str2op", b"conv"),
        ]

    def _parsed(self, parser: str, word: bytes) -> int:
        """Return the value of an enumeration. A std::string begins with its text's address and its length."""
        text = ctypes.create_string_buffer(word)
        string = (c_uint64 * 4)(ctypes.addressof(text), len(word), len(word))
        return int(self._function(parser + self._OF_A_STRING, c_int, c_void_p)(string))

    def _address(self, symbol: str) -> int:
        for library in self._libraries:
            with contextlib.suppress(AttributeError):
                return ctypes.cast(library[symbol], c_void_p).value or 0
        self._lacks(symbol)

    def _function(self, symbol: str, result: Any, *arguments: Any) -> Any:
        return ctypes.PYFUNCTYPE(result, *arguments)(self._address(symbol))

    def _lacks(self, what: str) -> NoReturn:
        raise UnavailableError(f"PyTorch {self._torch.__version__} has no {what}, which ape's gate needs.")

    def _check(self, status: int) -> None:
        if status:
            raise UnavailableError(f"PyTorch {self._torch.__version__} refused a call from ape's gate.")

    @contextlib.contextmanager
    def _warning_once(self) -> Iterator[None]:
        warns_always = self._torch.is_warn_always_enabled()
        self._torch.set_warn_always(False)
        try:
            yield
        finally:
            self._torch.set_warn_always(warns_always)

    def register_at_the_spare_key(self, name: str, backend: str, kernel: Callable[..., Any]) -> Any:
        """Register a Python kernel, and return a library whose `reset` removes it.

        PyTorch warns once that a kernel is overridden, and in `register` Python could not catch that. So this spends
        the warning, by registering twice.
        """
        library = self._torch._C._dispatch_library("IMPL", "aten", "", _OWNER, 0)
        with self._warning_once(), warnings.catch_warnings(action="ignore"):
            for _ in range(2):
                library.impl(name, self._spare_keys[backend], kernel, False)
        return library

    def register(self, name: str, backend: str, kernel: int) -> c_void_p:
        """Register a C function, and return what `unregister` takes."""
        library = c_void_p()
        self._check(self._new_library(b"aten", backend.encode(), self._owner, 0, ctypes.byref(library)))
        with self._warning_once():
            self._check(self._implement(library, name.encode(), kernel, self._STABLE_ABI))
        return library
