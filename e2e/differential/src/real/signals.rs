//! The events that a program waits for, and the gates that hold its work back.

use std::cell::RefCell;

use cmdgraph::{Command, Device, Event, Gate, Marker, Queue, Result};

use crate::program::Signal;

pub struct Signals<'a> {
    device: &'a Device,
    other_device: &'a Queue,
    pub marker: Marker,
    /// The latest submission, or at first an open gate.
    pub latest: Event,
    gates: RefCell<Vec<Gate>>,
}

impl<'a> Signals<'a> {
    pub fn new(device: &'a Device, other_device: &'a Queue) -> Self {
        let start = device.gate();
        start.open();
        let (marker, latest, gates) = (Marker::new(), start.event(), RefCell::default());
        Self { device, other_device, marker, latest, gates }
    }

    pub fn event(&self, signal: Signal) -> Result<Event> {
        Ok(match signal {
            Signal::Latest => self.latest.clone(),
            Signal::Marker => {
                self.latest.marker(&self.marker).unwrap_or_else(|_| self.latest.clone())
            }
            Signal::Gate => self.gates.borrow_mut().push_mut(self.device.gate()).event(),
            Signal::OtherDevice => {
                self.other_device.submit_after(Command::empty(), &[&self.latest])?
            }
        })
    }

    /// Opens every gate, the newest first. A step that blocks has to call this before it does.
    pub fn release(&self) {
        self.gates.take().iter().rev().for_each(Gate::open);
    }
}
