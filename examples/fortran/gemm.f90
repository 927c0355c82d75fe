! Multiply two n by n real matrices with apeSgemm, and check a sample of the entries in double precision.
program gemm
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none

  integer(c_int), parameter :: APE_OP_N = 0, cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2

  interface
    integer(c_int) function apeCreate(handle) bind(c, name="apeCreate")
      import
      type(c_ptr), intent(out) :: handle
    end function
    integer(c_int) function apeDestroy(handle) bind(c, name="apeDestroy")
      import
      type(c_ptr), value :: handle
    end function
    integer(c_int) function apeSgemm(handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc) &
        bind(c, name="apeSgemm")
      import
      type(c_ptr), value :: handle, A, B, C
      integer(c_int), value :: transa, transb
      integer(c_int64_t), value :: m, n, k, lda, ldb, ldc
      real(c_float), intent(in) :: alpha, beta
    end function
    type(c_ptr) function apeGetLastError() bind(c, name="apeGetLastError")
      import
    end function

    integer(c_int) function cudaMalloc(address, bytes) bind(c, name="cudaMalloc")
      import
      type(c_ptr), intent(out) :: address
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function cudaMemcpy(to, from, bytes, direction) bind(c, name="cudaMemcpy")
      import
      type(c_ptr), value :: to, from
      integer(c_size_t), value :: bytes
      integer(c_int), value :: direction
    end function
    integer(c_int) function cudaFree(address) bind(c, name="cudaFree")
      import
      type(c_ptr), value :: address
    end function
    integer(c_int) function cudaDeviceSynchronize() bind(c, name="cudaDeviceSynchronize")
      import
    end function
    type(c_ptr) function cudaGetErrorString(status) bind(c, name="cudaGetErrorString")
      import
      integer(c_int), value :: status
    end function

    integer(c_size_t) function strlen(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function
  end interface

  real(c_float), allocatable, target :: a(:, :), b(:, :), c(:, :)
  type(c_ptr) :: handle, device_a, device_b, device_c
  integer(c_int64_t) :: n
  integer(c_size_t) :: bytes
  real(c_double) :: error

  n = requested_size()
  call check_ape(apeCreate(handle))

  allocate (a(n, n), b(n, n), c(n, n))
  call random_number(a)
  call random_number(b)
  a = 2 * a - 1
  b = 2 * b - 1

  bytes = c_sizeof(0.0_c_float) * n * n
  call check_cuda(cudaMalloc(device_a, bytes))
  call check_cuda(cudaMalloc(device_b, bytes))
  call check_cuda(cudaMalloc(device_c, bytes))
  call check_cuda(cudaMemcpy(device_a, c_loc(a), bytes, cudaMemcpyHostToDevice))
  call check_cuda(cudaMemcpy(device_b, c_loc(b), bytes, cudaMemcpyHostToDevice))

  call check_ape(apeSgemm(handle, APE_OP_N, APE_OP_N, n, n, n, 1.0, device_a, n, device_b, n, 0.0, device_c, n))
  call check_cuda(cudaDeviceSynchronize())
  call check_cuda(cudaMemcpy(c_loc(c), device_c, bytes, cudaMemcpyDeviceToHost))

  error = sampled_error()
  print "(a, es7.1)", "apeSgemm: relative error ", error

  call check_ape(apeDestroy(handle))
  call check_cuda(cudaFree(device_a))
  call check_cuda(cudaFree(device_b))
  call check_cuda(cudaFree(device_c))
  if (.not. error < 1e-5_c_double) stop 1

contains

  integer(c_int64_t) function requested_size()
    character(32) :: word
    integer :: status
    requested_size = 4096
    if (command_argument_count() == 0) return
    call get_command_argument(1, word)
    read (word, *, iostat=status) requested_size
    if (status /= 0 .or. requested_size < 1) call fail("gemm", "n must be a positive integer")
  end function

  real(c_double) function sampled_error()
    real(c_double) :: place(2), exact, errors, values
    integer(c_int64_t) :: i, j
    integer :: sample
    errors = 0
    values = 0
    do sample = 1, 256
      call random_number(place)
      i = 1 + int(place(1) * n, c_int64_t)
      j = 1 + int(place(2) * n, c_int64_t)
      exact = dot_product(real(a(i, :), c_double), real(b(:, j), c_double))
      errors = errors + (c(i, j) - exact)**2
      values = values + exact**2
    end do
    sampled_error = sqrt(errors / values)
  end function

  subroutine check_ape(status)
    integer(c_int), intent(in) :: status
    if (status /= 0) call fail("ape", text_at(apeGetLastError()))
  end subroutine

  subroutine check_cuda(status)
    integer(c_int), intent(in) :: status
    if (status /= 0) call fail("CUDA", text_at(cudaGetErrorString(status)))
  end subroutine

  function text_at(address) result(text)
    type(c_ptr), intent(in) :: address
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(address, letters, [strlen(address)])
    text = transfer(letters, repeat(" ", size(letters)))
  end function

  subroutine fail(who, why)
    character(*), intent(in) :: who, why
    write (error_unit, "(3a)") who, ": ", why
    flush (error_unit)
    stop 1
  end subroutine

end program
