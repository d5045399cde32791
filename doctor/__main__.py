import sys

from tvm_doctor.cli.main import main

sys.exit(main())
