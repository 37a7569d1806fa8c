! Gets rank 1 into the trouble that its argument names. Each guilty line ends with that name.
module solver
  use mpi
  implicit none
  integer :: rank, value, total, error
  integer, volatile :: forever = 1
  integer, pointer, volatile :: nowhere => null()
contains
  subroutine step(trouble)
    character(*), intent(in) :: trouble
    if (trouble == 'cycle' .and. rank < 2) then
      call MPI_Recv(value, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! cycle
    else if (trouble == 'tag' .and. rank == 0) then
      call MPI_Send(value, 1, MPI_INTEGER, 1, 7, MPI_COMM_WORLD, error)
    else if (trouble == 'tag' .and. rank == 1) then
      call MPI_Recv(value, 1, MPI_INTEGER, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! tag
    else if (trouble == 'mismatch' .and. rank == 1) then
      call MPI_Barrier(MPI_COMM_WORLD, error) ! mismatch
    else if (trouble == 'loop' .and. rank == 1) then
      do while (forever == 1); end do ! loop
    else if (trouble == 'crash' .and. rank == 1) then
      nowhere = 1 ! crash
    end if
    if (trouble /= 'skip' .or. rank /= 1) then
      call MPI_Allreduce(value, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    end if
  end subroutine
end module

program troubles
  use solver
  character(20) :: trouble
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  if (rank == 0) print '(a)', 'started'
  flush(6)
  call get_command_argument(1, trouble)
  call step(trim(trouble))
  call MPI_Finalize(error) ! skip
end program
