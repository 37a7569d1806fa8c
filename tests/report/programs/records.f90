! Writes and reads back a formatted and an unformatted file. With an argument, it flushes every line.
program records
  implicit none
  real(8), save :: field(200000)
  integer :: unit

  field = 1
  call write_table()
  open (newunit=unit, file='data/unformatted', form='unformatted')
  write (unit) field
  rewind (unit)
  read (unit) field
  close (unit)

contains

  subroutine write_table()
    integer :: i, table

    open (newunit=table, file='data/formatted')
    do i = 1, 20000
      write (table, *) i, field(i)
      if (command_argument_count() > 0) flush (table) ! write_table is here
    end do
    rewind (table)
    read (table, *) i, field(1)
    close (table)
  end subroutine
end program
