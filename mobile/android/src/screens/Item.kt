package pqwg.app.screens

import android.graphics.drawable.Drawable
import pqwg.app.R
import pqwg.app.Tone

/** What a page is made of. */
sealed class Item(val layout: Int) {
    sealed class Text(layout: Int, val text: String) : Item(layout)

    class Heading(text: String) : Text(R.layout.heading, text)

    class Note(text: String) : Text(R.layout.note, text)

    class LogLine(text: String) : Text(R.layout.log_line, text)

    class Action(val text: String, val isMain: Boolean, val onClick: () -> Unit) : Item(R.layout.action)

    /** Neighbouring rows form one card, but a banner stands alone. */
    class Row(
        val title: String,
        val detail: String? = null,
        val icon: Int? = null,
        val picture: (() -> Drawable)? = null,
        val tone: Tone = Tone.PLAIN,
        val isBanner: Boolean = false,
        val control: Control? = null,
        val onClick: (() -> Unit)? = null,
    ) : Item(R.layout.row)
}

sealed interface Control {
    class Toggle(val name: String, val isOn: Boolean, val onChange: (Boolean) -> Unit) : Control

    class Tick(val isOn: Boolean) : Control

    class Choice(val isOn: Boolean) : Control

    object Busy : Control
}
