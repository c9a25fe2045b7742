//! Buffers, launches and copies on one in-order queue. The back end's `unsafe` is all here.

use std::ptr;
use std::time::Duration;

use anyhow::{Context as _, Result};
use bytemuck::Pod;
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::event::Event;
use opencl3::kernel::Kernel;
use opencl3::memory::{
    self, CL_MEM_HOST_NO_ACCESS, CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR, ClMem,
};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use crate::quant::Matrix;

pub struct Buffer {
    memory: memory::Buffer<u8>,
    bytes: usize,
    /// What a shared buffer stands for. Queues drain before their buffers are dropped.
    _shared: Option<Matrix>,
}

/// A kernel's argument: a buffer, or plain data passed by value.
pub trait Argument {
    fn set(&self, kernel: &Kernel, index: u32) -> opencl3::Result<()>;
}

impl Argument for Buffer {
    fn set(&self, kernel: &Kernel, index: u32) -> opencl3::Result<()> {
        // SAFETY: the handle is live, and OpenCL keeps a buffer until the launches that use it end.
        unsafe { kernel.set_arg(index, &self.memory.get()) }
    }
}

impl<T: Pod> Argument for T {
    fn set(&self, kernel: &Kernel, index: u32) -> opencl3::Result<()> {
        // SAFETY: OpenCL copies the bytes at once, and checks their size against the parameter's.
        unsafe { kernel.set_arg(index, self) }
    }
}

/// A queued launch.
pub struct Launched(Event);

impl Launched {
    /// How long it ran, once it has, on a queue that is `timed`.
    pub fn time(&self) -> Result<Duration> {
        let (start, end) = (self.0.profiling_command_start()?, self.0.profiling_command_end()?);
        Ok(Duration::from_nanos(end.saturating_sub(start)))
    }
}

pub struct Queue {
    context: &'static Context,
    commands: CommandQueue,
    /// What `send` has lent to the driver, kept until the queue has drained.
    lent: Vec<Vec<u32>>,
}

impl Queue {
    pub fn new(context: &'static Context, timed: bool) -> Result<Self> {
        let commands = CommandQueue::create_default(
            context,
            if timed { CL_QUEUE_PROFILING_ENABLE } else { 0 },
        )?;
        Ok(Self { context, commands, lent: Vec::new() })
    }

    /// A buffer of zeros. Writing them is also what makes a driver find the memory.
    pub fn buffer(&self, bytes: usize) -> Result<Buffer> {
        let bytes = bytes.max(1).next_multiple_of(256);
        // SAFETY: no host pointer is given, and the fill's pattern is copied before it returns.
        let memory = unsafe {
            memory::Buffer::create(self.context, CL_MEM_READ_WRITE, bytes, ptr::null_mut())
                .and_then(|mut memory| {
                    self.commands.enqueue_fill_buffer(&mut memory, &[0; 16], 0, bytes, &[])?;
                    Ok(memory)
                })
        };
        let memory = memory
            .with_context(|| format!("it has no room for {} MB more", bytes.div_ceil(1_000_000)))?;
        Ok(Buffer { memory, bytes, _shared: None })
    }

    /// A buffer that kernels read from the matrix's own memory, if the driver can arrange that.
    pub fn share(&self, matrix: &Matrix) -> Result<Buffer> {
        // Intel's driver takes read-only memory only with both of the first two.
        let flags = CL_MEM_READ_ONLY | CL_MEM_HOST_NO_ACCESS | CL_MEM_USE_HOST_PTR;
        let (start, bytes) = (matrix.bytes().as_ptr().cast_mut().cast(), matrix.bytes().len());
        // SAFETY: the flags forbid every write, and the buffer keeps the bytes alive.
        let memory = unsafe { memory::Buffer::create(self.context, flags, bytes, start) };
        let memory = memory.context("it cannot read the weights in place")?;
        Ok(Buffer { memory, bytes, _shared: Some(matrix.clone()) })
    }

    /// Makes `buffer` at least `bytes` long, keeping what it holds.
    pub fn grow(&self, buffer: &mut Buffer, bytes: usize) -> Result<()> {
        if bytes > buffer.bytes {
            let larger = self.buffer(bytes)?;
            self.copy((buffer, 0), (&larger, 0), buffer.bytes)?;
            *buffer = larger;
        }
        Ok(())
    }

    pub fn copy(&self, from: (&Buffer, usize), to: (&Buffer, usize), bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // A second owner for the handle, because the binding wants `&mut` and the buffers may be one.
        let mut target = std::mem::ManuallyDrop::new(memory::Buffer::<u8>::new(to.0.memory.get()));
        // SAFETY: both handles are live, and OpenCL refuses ranges that overlap or run past an end.
        unsafe {
            self.commands.enqueue_copy_buffer(
                &from.0.memory,
                &mut target,
                from.1,
                to.1,
                bytes,
                &[],
            )?
        };
        Ok(())
    }

    pub fn write(&self, buffer: &mut Buffer, at: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the call blocks until `bytes` has been read.
        unsafe {
            self.commands.enqueue_write_buffer(&mut buffer.memory, CL_BLOCKING, at, bytes, &[])?
        };
        Ok(())
    }

    /// Writes `words` to the start of `buffer`, growing it to fit, and does not wait.
    pub fn send(&mut self, buffer: &mut Buffer, words: Vec<u32>) -> Result<()> {
        self.grow(buffer, size_of_val(&*words).next_power_of_two())?;
        self.lent.push(words);
        let bytes = bytemuck::cast_slice(&self.lent[self.lent.len() - 1]);
        // SAFETY: `lent` keeps the words in place until the queue has drained.
        unsafe {
            self.commands.enqueue_write_buffer(
                &mut buffer.memory,
                CL_NON_BLOCKING,
                0,
                bytes,
                &[],
            )?
        };
        Ok(())
    }

    /// Waits for everything queued so far.
    pub fn read<T: Pod>(&mut self, buffer: &Buffer, at: usize, values: &mut [T]) -> Result<()> {
        let bytes = bytemuck::cast_slice_mut(values);
        // SAFETY: the call blocks until `bytes` is written, and any bytes are valid values of `T`.
        unsafe { self.commands.enqueue_read_buffer(&buffer.memory, CL_BLOCKING, at, bytes, &[])? };
        self.lent.clear();
        Ok(())
    }

    pub fn launch(
        &self,
        kernel: &Kernel,
        groups: usize,
        group_size: usize,
        arguments: &[&dyn Argument],
    ) -> Result<Launched> {
        for (index, argument) in (0..).zip(arguments) {
            argument.set(kernel, index)?;
        }
        // SAFETY: each size is one value, as there is one dimension. Of Rust's memory a kernel reaches
        // only shared weights, which it takes as `const`.
        let event = unsafe {
            self.commands.enqueue_nd_range_kernel(
                kernel.get(),
                1,
                ptr::null(),
                &(groups * group_size),
                &group_size,
                &[],
            )?
        };
        Ok(Launched(event))
    }

    /// Has the device start on what is queued.
    pub fn flush(&self) -> Result<()> {
        Ok(self.commands.flush()?)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.commands.finish()?;
        self.lent.clear();
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.finish().is_err() {
            // The driver may still hold pointers to these.
            std::mem::forget(std::mem::take(&mut self.lent));
        }
    }
}
